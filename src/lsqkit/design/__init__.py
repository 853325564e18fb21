"""From a formula, or a plain matrix, to the rows of a design."""
