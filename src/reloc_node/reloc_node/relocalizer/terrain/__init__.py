"""Locating in a terrain map. reloc_terrain is imported on use, because pyproj takes 12 MB that no other map needs."""
