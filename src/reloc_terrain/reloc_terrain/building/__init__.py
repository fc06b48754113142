"""Elevation models in, terrain maps out."""
