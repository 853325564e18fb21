"""Passes over the batches of a source: who runs them, and what each one sums."""
