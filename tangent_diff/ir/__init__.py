"""The typed, structured SSA form that every pass reads and writes."""
