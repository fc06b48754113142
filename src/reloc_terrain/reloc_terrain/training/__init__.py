"""Training of the skyline detector on synthetic photos: `python -m reloc_terrain.training`."""
