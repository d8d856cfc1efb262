"""Selectors score how much an input looks like each task."""
