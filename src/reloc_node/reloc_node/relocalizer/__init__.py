"""The relocalizer node."""
