"""Pixels from sensor_msgs/Image and CompressedImage, whether rclpy or a bag reader made the message."""

import re
import struct
import zlib
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from rosbags.image.image import Format, ImageError, convert_color, to_cvtype

from reloc_core.errors import RelocError
from reloc_core.imaging.images import convert_to_uint8
from reloc_core.io.image_file import decode_pixels
from reloc_core.poses import Array

MAX_RAW_IMAGE_BYTES = 256 * 2**20
ZSTD_TRANSPORT_HEADER = struct.Struct("<2IB2I")  # height, width, is_bigendian, step, length of the encoding
HALF_ROWS_PER_ROW = {"nv12": 3, "nv21": 3, "nv24": 6}  # the chroma plane follows the luma plane
# BT.601 with limited range, as OpenCV converts the other YUV encodings. The columns are Y, U, V and an offset.
BGR_FROM_YUV = np.array([[1.164, 2.018, 0, -276.9], [1.164, -0.391, -0.813, 135.5], [1.164, 0, 1.596, -222.9]])


def decode_image_message(message: Any) -> Array:
    """An Image or a CompressedImage as 8-bit BGR or gray."""
    pixels, encoding = decode_message(message)
    if encoding == "nv24":
        height = len(pixels) // 3
        return cv2.transform(np.dstack([pixels[:height], pixels[height:].reshape(height, -1, 2)]), BGR_FROM_YUV)
    bit_depth, layout, _, _ = to_cvtype(encoding)
    if layout not in (Format.GENERIC, Format.GRAY):
        try:
            pixels = convert_color(pixels, encoding, f"bgr{bit_depth}")
        except (ImageError, cv2.error) as error:
            raise RelocError(
                f"an array of shape {pixels.shape} is not a valid {encoding} image; check the camera's driver"
            ) from error
    return convert_to_uint8(pixels)


def get_encoding(message: Any) -> str:
    """The encoding that the camera published. A CompressedImage with a bare `format`, such as "png", gives that."""
    if not hasattr(message, "format"):
        return "yuyv" if message.encoding == "YUYV" else str(message.encoding)  # RealSense writes upper case
    if message.format == "zstd":
        return str(_parse_zstd_transport(message).encoding)
    return str(message.format).partition(";")[0].strip()


def decode_message(message: Any) -> tuple[Array, str]:
    """The stored values of an Image or a CompressedImage in their own dtype, and the encoding that describes them."""
    if not hasattr(message, "format"):
        return decode_raw_image(message), get_encoding(message)
    if message.format == "zstd":
        return decode_message(_decompress_zstd_transport(message))
    pixels = decode_pixels(bytes(message.data), f"a compressed image of format {message.format[:60]!r}")
    # image_transport writes "SOURCE; CODEC compressed TARGET", with no TARGET if it did not convert the pixels.
    encodings = re.findall(r"\b(bayer_(?:rggb|bggr|gbrg|grbg)|rgb|bgr|mono)a?(?:8|16)\b", message.format)
    stored_encoding = encodings[-1] if encodings else ""
    if stored_encoding.startswith("bayer") and pixels.ndim == 2:
        return pixels, f"{stored_encoding}{8 if pixels.dtype == np.uint8 else 16}"
    if stored_encoding == "rgb" and ";" in message.format and pixels.ndim == 3:
        pixels = pixels[..., 2::-1]
    return pixels, "8U"  # a generic encoding: the channels are in OpenCV's order


def decode_raw_image(message: Any) -> Array:
    """A raw Image's values in their own dtype and channels, without row padding: depth, for example."""
    encoding = get_encoding(message)
    try:
        _, _, scalar_type, channel_count = to_cvtype("mono8" if encoding == "nv24" else encoding)
    except (ImageError, ValueError) as error:
        raise RelocError(f"unknown image encoding {encoding[:60]!r}; publish rgb8, bgr8 or mono8") from error
    dtype = np.dtype(scalar_type).newbyteorder(">" if message.is_bigendian else "<")
    row_bytes = message.width * channel_count * dtype.itemsize
    row_count = message.height * HALF_ROWS_PER_ROW.get(encoding, 2) // 2
    # In a planar encoding, some drivers count the chroma plane in `step`, and some in `height`.
    is_planar = encoding in HALF_ROWS_PER_ROW
    step = row_bytes if is_planar and len(message.data) == row_bytes * row_count else message.step or row_bytes
    if encoding in ("nv12", "nv21") and len(message.data) == step * message.height:
        row_count = message.height
    if not row_bytes * row_count or step < row_bytes or len(message.data) != step * row_count:
        raise RelocError(
            f"a {message.width}×{message.height} {encoding[:60]} image with a step of {message.step} "
            f"came with {len(message.data)} bytes; check the camera's driver"
        )
    padded_rows = np.frombuffer(message.data, np.uint8).reshape(row_count, step)
    rows = padded_rows[:, :row_bytes]
    if encoding == "nv24":  # a row of its chroma plane takes two steps
        chroma_rows = padded_rows[message.height :].reshape(message.height, -1)[:, : 2 * row_bytes]
        rows = np.vstack([rows[: message.height], chroma_rows.reshape(-1, row_bytes)])
    pixels = (
        np.ascontiguousarray(rows).view(dtype).astype(scalar_type, copy=False).reshape(row_count, message.width, -1)
    )
    return pixels[..., 0] if channel_count == 1 else pixels


def _parse_zstd_transport(message: Any) -> SimpleNamespace:
    """The fields of the Image in a zstd_image_transport message, with `data` still compressed."""
    data, start = bytes(message.data), ZSTD_TRANSPORT_HEADER.size
    if len(data) < start:
        raise RelocError(f"a zstd image of {len(data)} bytes has no header; check the publisher")
    height, width, is_bigendian, step, encoding_length = ZSTD_TRANSPORT_HEADER.unpack_from(data)
    encoding, payload = data[start : start + encoding_length].decode(errors="replace"), data[start + encoding_length :]
    return SimpleNamespace(
        height=height, width=width, is_bigendian=is_bigendian, step=step, encoding=encoding, data=payload
    )


def _decompress_zstd_transport(message: Any) -> SimpleNamespace:
    """Despite its name, the transport writes a gzip stream."""
    image = _parse_zstd_transport(message)
    max_bytes = image.step * image.height * HALF_ROWS_PER_ROW.get(image.encoding, 2) // 2
    if max_bytes > MAX_RAW_IMAGE_BYTES:
        raise RelocError(
            f"a {image.width}×{image.height} zstd image is larger than the limit of {MAX_RAW_IMAGE_BYTES >> 20} MiB; "
            "publish smaller images"
        )
    decompressor = zlib.decompressobj(32 + zlib.MAX_WBITS)
    try:
        image.data = decompressor.decompress(image.data, max_bytes + 1)
    except zlib.error as error:
        raise RelocError(f"a zstd image is damaged ({error}); check the publisher") from error
    if not decompressor.eof:
        raise RelocError("a zstd image is truncated, or larger than its header states; check the publisher")
    return image
