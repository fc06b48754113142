"""Matching a skyline and ridges to the terrain: search, refinement and verification."""
