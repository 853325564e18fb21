"""Saving and opening models. Each old format version has a frozen migration to the next."""
