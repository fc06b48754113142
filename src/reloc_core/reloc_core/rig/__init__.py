"""Locating synchronized cameras on one body as one generalized camera."""
