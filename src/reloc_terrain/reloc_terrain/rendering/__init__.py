"""Depth, silhouettes, horizons and classes of a terrain, by casting rays from one position."""
