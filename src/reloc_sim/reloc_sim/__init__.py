"""Renderers, view sampling, the atrium and the simulated robot."""
