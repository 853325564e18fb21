"""Statistics from a factor and its residuals. Everything works in orthonormal coordinates."""
