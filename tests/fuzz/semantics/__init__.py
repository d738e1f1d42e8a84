"""Small programs that can tell when a derivative does not behave as Python would."""
