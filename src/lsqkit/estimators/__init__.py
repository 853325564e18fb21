"""Each file turns a dataset into one kind of model."""
