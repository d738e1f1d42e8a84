"""Makes code for one example run on a stack of them, by giving each value that varies a leading axis."""
