"""The stages of a build that make the sparse map and calibrate it."""
