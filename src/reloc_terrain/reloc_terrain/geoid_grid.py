"""The height of sea level above the ellipsoid, from a geoid grid on this machine."""

import os
import sys
from pathlib import Path

import numpy as np
from pyproj import Transformer, datadir
from pyproj.exceptions import ProjError

from reloc_core.errors import RelocError
from reloc_core.poses import Array

GEOID_FILE_NAMES = ("us_nga_egm96_15.tif", "egm96_15.gtx")
SYSTEM_PROJ_DIRECTORIES = (f"{sys.prefix}/share/proj", "/usr/local/share/proj", "/usr/share/proj")


def find_geoid_file() -> Path | None:
    """The wheel of pyproj has no grids, and does not search those of the system."""
    search_path = os.pathsep.join(
        [os.environ.get("PROJ_DATA", ""), datadir.get_data_dir(), datadir.get_user_data_dir()]
    )
    directories = [*filter(None, search_path.split(os.pathsep)), *SYSTEM_PROJ_DIRECTORIES]
    paths = (Path(directory, name).absolute() for directory in directories for name in GEOID_FILE_NAMES)
    return next((path for path in paths if path.is_file()), None)


def sample_geoid_heights(path: Path, longitudes: Array, latitudes: Array) -> Array:
    quoted_path = str(path).replace('"', '""')
    try:
        transformer = Transformer.from_pipeline(f'+proj=vgridshift +grids="{quoted_path}" +multiplier=1')
        return np.asarray(transformer.transform(longitudes, latitudes, np.zeros_like(latitudes), errcheck=True)[2])
    except ProjError as error:
        raise RelocError(f"{path}: cannot be read as a geoid grid; install it again") from error
