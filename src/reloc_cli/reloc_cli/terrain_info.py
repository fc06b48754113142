"""What `reloc info` reports of a terrain map."""

import json
from typing import Any

import numpy as np

from reloc_core import Map
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.evaluation.metrics import format_length
from reloc_mapping.export.summary import describe_datum

SOURCE_FILES_KEY = "terrain_files"  # of `Map.info`
HEIGHT_REFERENCES = {"ellipsoid": "above the WGS 84 ellipsoid", "sea_level": "above sea level"}


def summarize_terrain(map: Map) -> dict[str, Any]:
    """Lengths are in meters. `bounds` enclose the grid, which may have cells of unknown height."""
    from reloc_terrain.frames import create_grid_projection  # imports pyproj

    assert map.datum
    heights, cell_size = map.terrain.heights, map.terrain.cell_size
    extent = (np.array(heights.shape[::-1]) - 1) * cell_size
    x, y = np.meshgrid(*(np.linspace(-side / 2, side / 2, 3) for side in extent))
    longitudes, latitudes = create_grid_projection(map.datum)(x, y, inverse=True)
    offsets = (longitudes - map.datum[1] + 180) % 360 - 180  # The grid may cross the antimeridian.
    return {
        "extent": extent.tolist(),
        "center": {"latitude": map.datum[0], "longitude": map.datum[1]},
        "bounds": {
            "south": float(latitudes.min()),
            "north": float(latitudes.max()),
            "west": float(longitudes.flat[offsets.argmin()]),
            "east": float(longitudes.flat[offsets.argmax()]),
        },
        "cell_size": float(cell_size),
        "known_ratio": float(np.isfinite(heights).mean()),
        "height_range": [float(np.nanmin(heights)), float(np.nanmax(heights))],
        "vertical_datum": map.vertical_datum,
        "height_offset_sigma": float(map.terrain.height_offset_sigma),
        "viewpoint_count": len(map.horizons.positions),
        "viewpoint_spacing": float(map.horizons.spacing),
        "source_files": map.info.get(SOURCE_FILES_KEY, []),
    }


def get_build_settings(map: Map) -> dict[str, Any]:
    return {name: value for name, value in map.info.items() if name != SOURCE_FILES_KEY}


def format_setting(value: Any) -> str:
    if isinstance(value, list):
        return " and ".join(map(str, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def format_terrain_json(map: Map) -> str:
    document = {"metric": True, "layers": sorted(map.layers), "build": get_build_settings(map)}
    return json.dumps(document | {"datum": describe_datum(map), "terrain": summarize_terrain(map)})


def describe_terrain(map: Map) -> dict[str, str]:
    """Return lines, keyed by label."""
    summary = summarize_terrain(map)
    extent = " × ".join(format_length(side, True) for side in summary["extent"])
    (min_height, max_height), offset_sigma = summary["height_range"], summary["height_offset_sigma"]
    reference = HEIGHT_REFERENCES.get(summary["vertical_datum"], "in an unknown vertical datum")
    lines = {
        "Terrain": f"{extent}, in cells of {summary['cell_size']:.3g} m; {summary['known_ratio']:.0%} have a height",
        "Centre": "{latitude:.5f},{longitude:.5f}".format_map(summary["center"]),
        "Bounds": "latitude {south:.4f} to {north:.4f}, longitude {west:.4f} to {east:.4f}".format_map(
            summary["bounds"]
        ),
        "Heights": f"{min_height:z.0f} to {max_height:z.0f} m {reference}"
        + (f"; their offset from the ellipsoid has a sigma of {offset_sigma:.0f} m" if offset_sigma else ""),
        "Viewpoints": "{viewpoint_count:,}, {viewpoint_spacing:.0f} m apart".format_map(summary),
        "Source files": format_name_list(summary["source_files"]),
        "Layers": ", ".join(sorted(map.layers)),
        "Built": ", ".join(
            f"{name} {format_setting(value)}" for name, value in get_build_settings(map).items() if value
        ),
    }
    return {label: text for label, text in lines.items() if text}
