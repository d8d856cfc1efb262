"""`Samples`, their splits, and the guards against leaks."""
