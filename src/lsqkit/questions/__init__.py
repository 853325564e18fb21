"""Questions to a fit. Each answer is a function of the coefficients, and its Jacobian gives its error."""
