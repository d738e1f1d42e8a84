"""What each statement and expression means."""
