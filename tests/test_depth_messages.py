import struct
from contextlib import suppress
from itertools import groupby
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from reloc_core.depth_messages import decode_depth, decode_rvl
from reloc_core.errors import RelocError

DEPTH_IMAGE = np.array([[0, 0, 4000, 4001], [3000, 0, 0, 0]], np.uint16)


def encode_rvl(image):
    numbers, previous = [], 0
    for is_nonzero, group in groupby(image.ravel().tolist(), bool):
        values = list(group)
        numbers += [0] * (is_nonzero and not numbers) + [len(values)]
        for value in values * is_nonzero:
            numbers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    numbers += [0] * (not is_nonzero)
    digits = ""
    for number in numbers:
        *low_digits, high_digit = reversed(f"{number:o}")
        digits += "".join(f"{int(digit) + 8:x}" for digit in low_digits) + high_digit
    words = [bytes.fromhex(digits[index : index + 8].ljust(8, "0"))[::-1] for index in range(0, len(digits), 8)]
    return struct.pack("<2I", *image.shape[::-1]) + b"".join(words)


def test_decode_rvl_reads_known_stream():
    # The nibbles 1 2 a1 3 1 0: one zero, the two differences +5 and -2, one zero and no value.
    data = struct.pack("<3I", 4, 1, 0x12A13100)
    np.testing.assert_array_equal(decode_rvl(data), [[0, 5, 3, 0]])


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=st.just(0)))
def test_decode_rvl_inverts_encoding(image):
    np.testing.assert_array_equal(decode_rvl(encode_rvl(image)), image)


@given(st.integers(0, 5), st.integers(0, 5), st.binary(max_size=24))
def test_decode_rvl_returns_declared_shape_or_raises(width, height, data):
    with suppress(RelocError):
        assert decode_rvl(struct.pack("<2I", width, height) + data).shape == (height, width)


@pytest.mark.parametrize(
    ("data", "expected"),
    [(struct.pack("<3I", 10**5, 10**5, 0), "16,777,216 pixels"), (encode_rvl(DEPTH_IMAGE)[:-4], "does not decode")],
)
def test_decode_rvl_refuses_oversized_or_truncated_image(data, expected):
    with pytest.raises(RelocError, match=expected):
        decode_rvl(data)


@pytest.mark.parametrize("codec", ["png", "rvl"])
@pytest.mark.parametrize(
    ("encoding", "expected"), [("16UC1", DEPTH_IMAGE / 1000), ("32FC1", 10100 / (DEPTH_IMAGE + 1050.0))]
)
def test_decode_depth_applies_compressed_depth_format(codec, encoding, expected):
    payload = encode_rvl(DEPTH_IMAGE) if codec == "rvl" else cv2.imencode(".png", DEPTH_IMAGE)[1].tobytes()
    data = struct.pack("<i2f", 0, 10100, -1050) + payload
    depth = decode_depth(SimpleNamespace(format=f"{encoding}; compressedDepth {codec}", data=data))
    np.testing.assert_allclose(depth, expected * (DEPTH_IMAGE > 0), rtol=1e-6)


def test_decode_depth_reads_float_tiff_as_meters():
    data = cv2.imencode(".tiff", np.array([[1.5, np.nan, np.inf, -1]], np.float32))[1]
    assert decode_depth(SimpleNamespace(format="32FC1; tiff compressed ", data=data)).tolist() == [[1.5, 0, 0, 0]]


def test_decode_depth_refuses_8_bit_jpeg():
    data = cv2.imencode(".jpg", np.full((8, 8), 9, np.uint8))[1]
    with pytest.raises(RelocError, match="lossy"):
        decode_depth(SimpleNamespace(format="16UC1; jpeg compressed mono8", data=data))
