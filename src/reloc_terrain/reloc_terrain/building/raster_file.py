"""Opening GeoTIFF and SRTM files so that GDAL reads the given file only, and writes nothing."""

import gzip
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

import rasterio
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError

from reloc_core.errors import RelocError
from reloc_core.io.input_file import check_file_size

SRTM_SUFFIXES = (".hgt", ".hgt.gz", ".zip")
SUFFIXES = (".tif", ".tiff", *SRTM_SUFFIXES)
TIFF_MAGIC_BYTES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SRTM_NAME_PATTERN = re.compile(r"[NS]\d\d[EW]\d{3}", re.IGNORECASE)
MAX_SRTM_BYTES = 2 * 7201**2
GDAL_OPTIONS = {
    # No sidecar files: GDAL opens a mask or an overview with any driver, and a VRT can name a URL.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": False,
    "GDAL_CACHEMAX": 256 * 2**20,
    "GTIFF_REPORT_COMPD_CS": True,
    "GTIFF_POINT_GEO_IGNORE": False,
    "GTIFF_IGNORE_READ_ERRORS": False,
}
READ_ERRORS = (RasterioError, CRSError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, UnicodeError)


def list_elevation_files(paths: Iterable[Path]) -> list[Path]:
    """The files, and those directly in the directories, each once and sorted by name."""
    files = []
    for path in paths:
        if path.is_dir():
            tiles = [tile for tile in path.glob("[!.]*") if tile.name.lower().endswith(SUFFIXES)]
            if not tiles:
                raise RelocError(f"{path}: has no file that ends in {', '.join(SUFFIXES)}; give the tiles' directory")
            files += list_elevation_files(tiles)
        elif path.is_file():
            files.append(path)
        else:
            raise RelocError(f"{path}: no such file; give the path of a downloaded GeoTIFF or SRTM tile")
    return sorted({path.resolve(): path for path in files}.values(), key=lambda path: (path.name, path))


@contextmanager
def open_raster(path: Path) -> Iterator[rasterio.DatasetReader]:
    """The block's read errors are raised as RelocError."""
    try:
        with rasterio.Env(**GDAL_OPTIONS), ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning))
            stream = stack.enter_context(path.open("rb"))
            if stream.peek(4).startswith(TIFF_MAGIC_BYTES):
                # GDAL and rasterio parse a file's name for URLs and archives, so they get its descriptor.
                yield stack.enter_context(rasterio.open(f"/dev/fd/{stream.fileno()}", driver="GTiff"))
            elif path.name.lower().endswith(SRTM_SUFFIXES):
                name, data = _read_srtm_tile(path, stream)
                memory_file = stack.enter_context(rasterio.MemoryFile(data or b"\0", filename=name))
                yield stack.enter_context(memory_file.open(driver="SRTMHGT"))
            else:
                raise RelocError(f"{path}: is no GeoTIFF or SRTM .hgt file; convert it with gdal_translate -of GTiff")
    except READ_ERRORS as error:
        raise RelocError(f"{path}: is truncated or damaged; download it again") from error


def _read_srtm_tile(path: Path, stream: IO[bytes]) -> tuple[str, bytes]:
    """The tile's standard name, which is all that states its position, and its content."""
    name = path.name
    if path.suffix.lower() == ".gz":
        stream = cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    elif path.suffix.lower() == ".zip":
        archive = zipfile.ZipFile(stream)
        names = [name for name in archive.namelist() if Path(name).match("[!.]*.hgt", case_sensitive=False)]
        if len(names) != 1:
            raise RelocError(f"{path}: has {len(names)} .hgt files, not one; unpack it, and give its elevation files")
        try:
            name, stream = Path(names[0]).name, archive.open(names[0])
        except RuntimeError as error:  # encrypted, or compressed by an unsupported method
            raise RelocError(f"{path}: cannot be unpacked; unpack it, and give its .hgt file") from error
    with stream:
        data = stream.read(MAX_SRTM_BYTES + 1)
    check_file_size(path, len(data), MAX_SRTM_BYTES, "an SRTM tile")
    if not (match := SRTM_NAME_PATTERN.search(name)):
        raise RelocError(f"{path}: an SRTM tile's name states its position; restore its name, such as N46E007.hgt")
    return f"{match[0].upper()}.hgt", data
