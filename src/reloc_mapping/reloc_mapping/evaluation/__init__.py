"""Queries, metrics and reports."""
