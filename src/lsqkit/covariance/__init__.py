"""Each file estimates the coefficients' covariance in one way."""
