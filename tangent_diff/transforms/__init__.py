"""IR-to-IR passes: differentiation and optimisation."""
