"""How the commands recognize their earlier outputs, which are the only files that they replace."""

from reloc_core.io.outputs import OutputKind
from reloc_core.map.map_file import MAGIC

REPORT_MAGIC_BYTES = b"<!doctype html><!-- reloc report -->"  # the start of report/page.html
STUDY_MAGIC_BYTES = b"<!doctype html><!-- reloc study -->"
PLY_MAGIC_BYTES = b"ply\nformat binary_little_endian 1.0\ncomment reloc landmarks\n"
GRID_YAML_MAGIC_BYTES = b"# reloc occupancy grid\n"
GRID_IMAGE_MAGIC_BYTES = b"P5\n" + GRID_YAML_MAGIC_BYTES

MAP_KIND = OutputKind.from_magic_bytes("a map", MAGIC)
REPORT_KIND = OutputKind.from_magic_bytes("a report that reloc wrote", REPORT_MAGIC_BYTES)
STUDY_KIND = OutputKind.from_magic_bytes("a study that reloc wrote", STUDY_MAGIC_BYTES)
PLY_KIND = OutputKind.from_magic_bytes("a point cloud that reloc wrote", PLY_MAGIC_BYTES)
GRID_YAML_KIND = OutputKind.from_magic_bytes("a grid that reloc wrote", GRID_YAML_MAGIC_BYTES)
GRID_IMAGE_KIND = OutputKind.from_magic_bytes("a grid image that reloc wrote", GRID_IMAGE_MAGIC_BYTES)
