"""The only decoder of image files, and the only parser of their orientation."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import IFD, Base

from reloc_core.errors import RelocError
from reloc_core.geometry.orientation import INVERSE_ORIENTATIONS, ORIENTATION_AXES, orient_pixels, orient_size
from reloc_core.io.input_file import open_file, read_file
from reloc_core.poses import Array

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".heic", ".heif", ".hif", ".avif", ".webp", ".jp2",
    ".bmp", ".pgm", ".ppm", ".pnm",
)  # fmt: skip
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "WEBP", "JPEG2000", "AVIF")
MAX_PIXEL_COUNT = 150_000_000
MAX_IMAGE_BYTES = 1_000_000_000
HEIF_METADATA_BYTES = 100_000
# An item's entry, up to its type.
HEIF_ITEM_PATTERN = re.compile(rb"(?P<size>\0\0..)infe(\x02.{7}|\x03.{9})", re.DOTALL)


@dataclass(frozen=True)
class ImageHeader:
    format: str
    size: tuple[int, int]  # of the stored pixels
    orientation: int  # from EXIF, TIFF tags, XMP or the container
    exif: Image.Exif
    xmp: bytes


def read_header(path: Path) -> ImageHeader:
    with open_file(path, MAX_IMAGE_BYTES, "an image") as stream, _wrap_decoder_errors(str(path)):
        header, _ = _parse_header(stream)
        for directory in IFD.Exif, IFD.GPSInfo:
            header.exif.get_ifd(directory)  # these are read on demand, from the open file
        return header


def read_pixels(path: Path) -> tuple[Array, int]:
    """The stored pixels as `decode_pixels` gives them, and the orientation that displays them."""
    return _decode_image(read_file(path, MAX_IMAGE_BYTES, "an image"), str(path))


def decode_pixels(data: bytes, name: str) -> Array:
    """The stored pixels in their own dtype: gray, BGR or BGRA. No orientation is applied."""
    return _decode_image(data, name)[0]


def _decode_image(data: bytes, name: str) -> tuple[Array, int]:
    stream = io.BytesIO(data)
    with _wrap_decoder_errors(name):
        header, image = _parse_header(stream)
        # OpenCV rejects a truncated JPEG too, but gives no cause.
        if header.format in ("JPEG", "MPO") and data.find(b"\xff\xd9", stream.tell()) < 0:
            raise RelocError(f"{name}: the image is truncated; copy it again or remove it")
        if image and header.format in ("AVIF", "HEIF"):
            pixels = cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
        elif (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
            raise ValueError("OpenCV decoded no pixels")
    is_oriented = header.format in ("TIFF", "HEIF")  # by their decoders
    return orient_pixels(pixels, INVERSE_ORIENTATIONS[header.orientation] if is_oriented else 1), header.orientation


def _parse_header(stream: BinaryIO) -> tuple[ImageHeader, Image.Image | None]:
    signature, image = stream.read(12), None
    stream.seek(0)
    if signature.startswith(tuple(TiffImagePlugin.PREFIXES)):  # Image.open rejects a color TIFF of floats
        (exif := Image.Exif()).load_from_fp(stream)
        format, size = "TIFF", (int(exif[Base.ImageWidth]), int(exif[Base.ImageLength]))
    else:
        image = Image.open(stream, formats=(*PILLOW_FORMATS, *_register_heif(stream, signature)))
        # PNG's own method would decode the pixels in search of late tags.
        exif = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
        format, size = image.format or "", image.size
    if size[0] * size[1] > MAX_PIXEL_COUNT:
        raise Image.DecompressionBombError
    info = image.info if image else {}
    orientation = info.get("original_orientation") if format == "HEIF" else exif.get(Base.Orientation)
    orientation = orientation if isinstance(orientation, int) and orientation in ORIENTATION_AXES else 1
    stored_size = orient_size(size, orientation) if format == "HEIF" else size
    return ImageHeader(format, stored_size, orientation, exif, info.get("xmp") or b""), image


def _register_heif(stream: BinaryIO, signature: bytes) -> tuple[str, ...]:
    if signature[4:8] != b"ftyp":
        return ()
    import pi_heif  # imported lazily: only HEIF files need it

    # pi-heif crashes on an item whose type is not UTF-8. Decoding it here raises instead.
    for item in HEIF_ITEM_PATTERN.finditer(data := stream.read(HEIF_METADATA_BYTES)):
        data[item.end() : item.start() + int.from_bytes(item["size"])].decode()
    pi_heif.register_heif_opener()
    return ("HEIF",)


@contextmanager
def _wrap_decoder_errors(name: str) -> Iterator[None]:
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except RelocError, MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise RelocError(f"{name}: has more than {MAX_PIXEL_COUNT // 10**6} million pixels; downscale it") from error
    except Exception as error:  # each format's parser raises its own exception types
        raise RelocError(f"{name}: not an image, or a damaged one; replace or remove it") from error
    finally:
        cv2.utils.logging.setLogLevel(log_level)
