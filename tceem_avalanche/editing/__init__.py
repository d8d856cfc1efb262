"""Combining and merging records."""
