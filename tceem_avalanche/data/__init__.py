"""Inputs: batches and their features, images, folders and manifests."""
