"""The rest of NumPy. These load at the first compilation."""
