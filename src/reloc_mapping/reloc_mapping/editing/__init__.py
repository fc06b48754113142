"""Changing a finished map: adding captures, and removing frames."""
