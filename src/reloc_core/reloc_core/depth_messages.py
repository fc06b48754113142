"""Depth from sensor_msgs/Image and CompressedImage, including compressedDepth with its PNG and RVL codecs."""

import struct
from typing import Any

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.image_messages import decode_message, get_encoding
from reloc_core.io.image_file import decode_pixels
from reloc_core.poses import Array

MAX_DEPTH_PIXELS = 4096 * 4096
MAX_RVL_BYTES = 2 * MAX_DEPTH_PIXELS
MAX_RVL_NIBBLES_PER_NUMBER = 9  # 27 bits hold any run length
COMPRESSED_DEPTH_HEADER = struct.Struct("<4x2f")  # numerator and offset of the inverse depth
RVL_HEADER = struct.Struct("<2I")  # width, height


def decode_depth(message: Any, unit: float | None = None) -> Array:
    """Depth in meters, 0 where invalid. `unit` defaults to ROS's: meters for floats, millimeters for integers."""
    is_compressed_depth = "compressedDepth" in getattr(message, "format", "")
    values = _decode_compressed_depth(message) if is_compressed_depth else decode_message(message)[0]
    if values.ndim != 2 or values.itemsize == 1 or values.size > MAX_DEPTH_PIXELS:
        raise RelocError(
            f"a depth image has shape {values.shape} and type {values.dtype}; "
            f"publish 16UC1 or 32FC1 of at most {MAX_DEPTH_PIXELS:,} pixels, without lossy compression"
        )
    is_float = values.dtype.kind == "f"
    with np.errstate(all="ignore"):
        depth = values.astype(np.float32) * np.float32(unit or (1 if is_float else 0.001))
    is_valid = np.isfinite(depth) & (depth > 0) & (is_float | (values != np.uint16(65535)))  # 65535 is saturation
    return np.where(is_valid, depth, 0)


def decode_rvl(data: bytes) -> Array:
    """A uint16 image from its size and Wilson's run-length, variable-length coding.

    Each run is a count of zeros, a count of values, and those values as zigzag-coded differences.
    """
    if not RVL_HEADER.size < len(data) <= MAX_RVL_BYTES:
        raise RelocError(f"an RVL image has {len(data):,} bytes, outside 9 to {MAX_RVL_BYTES:,}; check the publisher")
    width, height = RVL_HEADER.unpack_from(data)
    pixel_count = width * height
    if not 0 < pixel_count <= MAX_DEPTH_PIXELS:
        raise RelocError(f"an RVL image is {width}×{height}; publish 1 to {MAX_DEPTH_PIXELS:,} pixels")
    numbers = _decode_rvl_numbers(data[RVL_HEADER.size :])
    run_indices, number_view, index, decoded_count = [], numbers.data, 0, 0
    while decoded_count < pixel_count and index + 1 < len(numbers):
        value_count = number_view[index + 1]
        if not (run_length := number_view[index] + value_count):
            break
        run_indices.append(index)
        index, decoded_count = index + 2 + value_count, decoded_count + run_length
    if decoded_count != pixel_count or index > len(numbers):
        raise RelocError(f"an RVL image does not decode to its {width}×{height} pixels; check the publisher")
    count_indices = np.add.outer(run_indices, (0, 1)).ravel()
    zigzag = np.delete(numbers[:index], count_indices)
    is_nonzero = np.repeat(np.tile([False, True], len(run_indices)), numbers[count_indices])
    image = np.zeros(pixel_count, np.uint16)
    image[is_nonzero] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1), dtype=np.uint16)
    return image.reshape(height, width)


def _decode_rvl_numbers(data: bytes) -> Array:
    """Each nibble holds 3 bits, lowest first, and a continuation bit. A little-endian word holds 8, highest first."""
    octets = np.frombuffer(data, "<u4", len(data) // 4).byteswap().view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], axis=1).ravel()
    end_indices = np.flatnonzero(nibbles < 8).astype(np.int32)
    lengths = np.diff(end_indices, prepend=np.int32(-1))
    if (max_length := lengths.max(initial=0)) > MAX_RVL_NIBBLES_PER_NUMBER:
        raise RelocError(f"an RVL image holds a number of {3 * max_length} bits, so it is damaged; check the publisher")
    numbers = nibbles[end_indices].astype(np.int32)
    for length in range(1, max_length):
        longer_indices = np.flatnonzero(lengths > length)
        numbers[longer_indices] = numbers[longer_indices] << 3 | nibbles[end_indices[longer_indices] - length] & 7
    return numbers


def _decode_compressed_depth(message: Any) -> Array:
    data, is_inverse = bytes(message.data), get_encoding(message).startswith("32F")
    has_header = is_inverse or not data.startswith(b"\x89PNG")
    payload = data[COMPRESSED_DEPTH_HEADER.size * has_header :]
    is_rvl = "compressedDepth rvl" in message.format
    values = decode_rvl(payload) if is_rvl else decode_pixels(payload, "a compressedDepth image")
    if not is_inverse or values.dtype != np.uint16 or values.size > MAX_DEPTH_PIXELS:
        return values
    numerator, offset = COMPRESSED_DEPTH_HEADER.unpack_from(data)
    with np.errstate(all="ignore"):
        return np.where(values > 0, numerator / (values - offset), 0)
