"""The lasso, the elastic net and least squares within bounds: from the moments, or on rows in memory."""
