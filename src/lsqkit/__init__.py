"""Linear least squares to every digit, at any number of rows."""
