"""The map: its container, its parts and its file."""
