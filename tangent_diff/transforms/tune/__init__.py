"""Passes that choose a faster spelling. The sizes of the first call guide them, and each spelling is right for any."""
