"""Extended precision, moments, factorizations, refinement and threads: what every solver is made of."""
