"""Training a model from its options, and everything that can be asked of it afterwards."""
