"""Cameras, PnP, patch alignment, pose uncertainty, and the view and mesh types."""
