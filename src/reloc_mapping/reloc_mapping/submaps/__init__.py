"""Dividing a large capture into submaps, and joining those into one map."""
