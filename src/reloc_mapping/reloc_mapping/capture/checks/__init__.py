"""Checks and corrections of a capture's poses."""
