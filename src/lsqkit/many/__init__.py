"""Many fits at once: one for each group, or for each window of rows."""
