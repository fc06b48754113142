"""Writing a map in the formats of other tools, in its current frame."""
