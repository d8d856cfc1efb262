"""From inputs to a `Prediction`."""
