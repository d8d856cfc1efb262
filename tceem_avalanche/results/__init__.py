"""Stored results of experiments."""
