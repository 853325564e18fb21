"""The numerical core: NumPy in, NumPy out. It knows nothing of files, names or formulas."""
