"""Image files, their folders and their manifests."""
