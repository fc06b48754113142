"""Landmark selection and coarse-to-fine alignment."""
