"""Questions that passes ask about a function. Nothing here changes it."""
