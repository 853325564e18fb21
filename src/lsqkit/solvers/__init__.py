"""One algorithm to a file. NumPy in and out: none of them knows of files, names or formulas."""
