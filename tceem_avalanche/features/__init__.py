"""Feature extractors: what a selector sees of an input."""
