"""A map's landmarks as a binary PLY point cloud."""

from pathlib import Path

import numpy as np

from reloc_core.io.files import write_atomically
from reloc_core.map.container import Map
from reloc_mapping.export.sparse_model import compute_normals, sample_gray_levels
from reloc_mapping.output_kinds import PLY_MAGIC_BYTES

# At UTM coordinates, float32 would round to half a meter.
VERTEX_TYPE = np.dtype([("position", "<f8", 3), ("normal", "<f4", 3), ("color", "u1", 3)])
PROPERTY_NAMES = {"double": ("x", "y", "z"), "float": ("nx", "ny", "nz"), "uchar": ("red", "green", "blue")}


def export_ply(map: Map, path: Path) -> str:
    """Return a summary."""
    point_count = map.landmark_count
    properties = "".join(f"property {kind} {name}\n" for kind, names in PROPERTY_NAMES.items() for name in names)
    with write_atomically(path) as stream:
        stream.write(PLY_MAGIC_BYTES + f"element vertex {point_count}\n{properties}end_header\n".encode())
        for part in map.parts:
            vertices = np.empty(len(part.landmarks), VERTEX_TYPE)
            vertices["position"] = part.points
            vertices["normal"] = compute_normals(part)
            vertices["color"] = sample_gray_levels(part)[:, None]
            stream.write(vertices.tobytes())
    return f"{point_count:,} points"
