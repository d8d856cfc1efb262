"""The trained model. Nothing here imports Avalanche."""
