"""Locating in a map that is divided into submaps."""
