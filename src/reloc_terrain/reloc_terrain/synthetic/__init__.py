"""Procedural terrain and synthetic photos, for training and tests."""
