"""Skyline detection in a photo."""
