"""Questions to a fit: means, slopes, functions of the coefficients, and tests that need more data."""
