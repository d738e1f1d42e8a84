"""`@adjoint`, `on_grad` and `checkpoint` inside a differentiated function."""
