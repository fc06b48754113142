"""Locate a photo in an elevation model. `reloc_core.Localizer` opens a terrain map as it does any other."""

from reloc_terrain.frames import convert_geodetic_to_position

__all__ = ["convert_geodetic_to_position"]
