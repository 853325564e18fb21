"""From what the user passed to rows that can be passed over."""
