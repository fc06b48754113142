"""Geometry from posed images: keyframes, source views, triangulated features and depth maps."""
