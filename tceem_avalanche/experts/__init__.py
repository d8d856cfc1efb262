"""The models that classify, and the ways to train them."""
