"""Python to IR: an abstract interpreter that inlines, types and folds the user's code."""
