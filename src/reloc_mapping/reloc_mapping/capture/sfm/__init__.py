"""Poses from the images themselves, and from their GPS tags."""
