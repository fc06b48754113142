"""Mesh files, rendered data sets and contact sheets."""
