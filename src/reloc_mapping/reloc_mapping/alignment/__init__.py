"""Transforming a built map into the coordinate frame that a robot navigates in."""
