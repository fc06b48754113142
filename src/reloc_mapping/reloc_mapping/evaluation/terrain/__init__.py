"""Queries, results and metrics of a terrain map. Other maps do not import this package."""
