"""An occupancy grid as the YAML and PGM files of Nav2's map_server."""

from pathlib import Path

import numpy as np
import yaml

from reloc_core.io.files import write_atomically
from reloc_mapping.export.occupancy import OccupancyGrid
from reloc_mapping.output_kinds import GRID_IMAGE_MAGIC_BYTES, GRID_YAML_MAGIC_BYTES

OCCUPIED_VALUE, FREE_VALUE, UNKNOWN_VALUE = 0, 254, 205
# UNKNOWN_VALUE means an occupancy of 0.1961, so the common free_thresh of 0.25 would load it as free.
THRESHOLDS = {"occupied_thresh": 0.65, "free_thresh": 0.196}


def get_grid_paths(path: Path) -> tuple[Path, Path]:
    """The YAML file and the image. `path` is either of them, or their common part."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return path, path.with_suffix(".pgm")
    if path.suffix.lower() == ".pgm":
        return path.with_suffix(".yaml"), path
    return Path(f"{path}.yaml"), Path(f"{path}.pgm")


def write_grid(grid: OccupancyGrid, yaml_path: Path, image_path: Path) -> str:
    """Return a summary."""
    (height, width), resolution = grid.raster.shape, grid.raster.resolution
    pixels = np.full((height, width), UNKNOWN_VALUE, np.uint8)
    pixels[grid.free_mask], pixels[grid.occupied_mask] = FREE_VALUE, OCCUPIED_VALUE
    origin = [*grid.raster.origin.round(6).tolist(), 0.0]
    fields = {"image": image_path.name, "mode": "trinary", "resolution": resolution, "origin": origin, "negate": 0}
    text = yaml.safe_dump(fields | THRESHOLDS, default_flow_style=None, sort_keys=False, allow_unicode=True)
    with write_atomically(yaml_path) as yaml_stream:
        yaml_stream.write(GRID_YAML_MAGIC_BYTES + text.encode())
        yaml_stream.flush()  # A full disk must fail before the image is replaced.
        with write_atomically(image_path) as image_stream:
            image_stream.write(GRID_IMAGE_MAGIC_BYTES + f"{width} {height}\n255\n".encode() + pixels[::-1].tobytes())
    free_area, occupied_area = (mask.sum() * resolution**2 for mask in (grid.free_mask, grid.occupied_mask))
    return (
        f"{width}×{height} cells, {free_area:,.1f} m² free and {occupied_area:,.1f} m² occupied; "
        f"the floor is at z = {grid.floor_z:.2f} m, {grid.camera_height:.2f} m below the cameras"
    )
