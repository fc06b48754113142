"""The vertical datum of a terrain, and the conversion of sea-level heights to the ellipsoid."""

from dataclasses import dataclass
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.poses import Array
from reloc_terrain.building.elevation_file import ElevationFile
from reloc_terrain.geoid_grid import find_geoid_file, sample_geoid_heights

GEOID_MODEL_SIGMA_METERS = 1.0  # of EGM96 against other sea-level datums
UNKNOWN_GEOID_SIGMA_METERS = 40.0  # The geoid lies from 107 m below the ellipsoid to 86 m above it.


@dataclass(frozen=True)
class VerticalReference:
    datum: str  # of the terrain's heights: "ellipsoid" or "sea_level"
    offset_sigma: float
    geoid_path: Path | None = None  # set if sea-level heights are converted

    def compute_offsets(self, file: ElevationFile, longitudes: Array, latitudes: Array) -> Array | float:
        """What to add to the file's heights."""
        if not self.geoid_path or file.reference_system.vertical_datum != "sea_level":
            return 0.0
        return sample_geoid_heights(self.geoid_path, longitudes, latitudes)


def select_vertical_reference(files: list[ElevationFile]) -> VerticalReference:
    """Heights whose datum is unknown are labeled as above sea level, as GPS tags are, and are never converted."""
    path_by_datum = {file.reference_system.vertical_datum: file.path for file in files}
    if "unknown" in path_by_datum and len(path_by_datum) > 1:
        raise RelocError(
            f"{path_by_datum['unknown']}: states no vertical datum, so it cannot be joined to tiles that do; "
            "give --heights sea-level or --heights ellipsoid"
        )
    if set(path_by_datum) == {"ellipsoid"}:
        return VerticalReference("ellipsoid", 0.0)
    if "sea_level" in path_by_datum and (geoid_path := find_geoid_file()):
        return VerticalReference("ellipsoid", GEOID_MODEL_SIGMA_METERS, geoid_path)
    if len(path_by_datum) > 1:
        raise RelocError(
            f"{path_by_datum['sea_level']}: has sea-level heights, and {path_by_datum['ellipsoid']} ellipsoidal ones; "
            "install a geoid grid to join them, as with apt install proj-data"
        )
    return VerticalReference("sea_level", UNKNOWN_GEOID_SIGMA_METERS)
