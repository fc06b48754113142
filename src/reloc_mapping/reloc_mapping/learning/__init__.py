"""Pose regressors, their training, and image translation."""
