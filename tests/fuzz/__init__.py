"""A fuzzer that writes Python programs and checks their derivatives. `make fuzz ARGS=--help` gives the options."""
