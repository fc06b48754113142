import gzip
import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reloc_core.errors import RelocError
from reloc_core.image_messages import decode_image_message, decode_raw_image

BGR = np.full((8, 12, 3), (40, 120, 255), np.uint8)
YUV = cv2.cvtColor(BGR, cv2.COLOR_BGR2YUV_I420).ravel()
Y, U, V = YUV[0], YUV[96], YUV[-1]
B, G, R = BGR[0, 0]
PIXELS_BY_ENCODING = {
    "bgr8": BGR,
    "8UC3": BGR,
    "rgb8": BGR[..., ::-1],
    "bgra8": cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA),
    "rgba8": cv2.cvtColor(BGR, cv2.COLOR_BGR2RGBA),
    "rgb16": BGR[..., ::-1].astype(np.uint16) * 16,
    "bayer_rggb8": np.tile([[R, G], [G, B]], (4, 6)),
    "bayer_gbrg16": np.tile([[G, B], [R, G]], (4, 6)).astype(np.uint16) * 257,
    "yuv422": np.tile([U, Y, V, Y], (8, 6)),
    "yuv422_yuy2": np.tile([Y, U, Y, V], (8, 6)),
    "nv21": np.vstack([np.full((8, 12), Y), np.tile([V, U], (4, 6))]),
    "YUYV": np.tile([Y, U, Y, V], (8, 6)),
    "nv24": np.vstack([np.full((8, 12), Y), np.tile([U, V], (16, 6))]),
}


def make_raw_message(pixels, encoding, padding=0, is_big_endian=False):
    rows = np.ascontiguousarray(pixels.byteswap() if is_big_endian else pixels).reshape(len(pixels), -1).view(np.uint8)
    step = rows.shape[1] + padding
    planes = [rows[:8], rows[8:].reshape(8, -1)] if encoding == "nv24" else [rows]  # a chroma row is 2 steps long
    data = b"".join(
        np.pad(plane, ((0, 0), (0, padding * (1 + index))), constant_values=7).tobytes()
        for index, plane in enumerate(planes)
    )
    return SimpleNamespace(height=8, width=12, encoding=encoding, is_bigendian=is_big_endian, step=step, data=data)


def make_zstd_message(raw_message):
    fields = (
        raw_message.height,
        raw_message.width,
        raw_message.is_bigendian,
        raw_message.step,
        len(raw_message.encoding),
    )
    header = struct.pack("<2IB2I", *fields) + raw_message.encoding.encode()
    return SimpleNamespace(format="zstd", data=header + gzip.compress(raw_message.data))


@pytest.mark.parametrize("encoding", PIXELS_BY_ENCODING)
@pytest.mark.parametrize(("padding", "is_big_endian"), [(0, False), (5, False), (8, True)])
def test_decode_image_message_yields_same_color_for_every_encoding(encoding, padding, is_big_endian):
    np.testing.assert_allclose(
        decode_image_message(make_raw_message(PIXELS_BY_ENCODING[encoding], encoding, padding, is_big_endian)),
        BGR,
        atol=2,
    )


def test_decode_raw_image_preserves_depth_values():
    depth = np.arange(96, dtype=np.float32).reshape(8, 12) / 7
    np.testing.assert_array_equal(
        decode_raw_image(make_raw_message(depth, "32FC1", padding=3, is_big_endian=True)), depth
    )


def test_decode_image_message_detects_codec_from_data():
    data = cv2.imencode(".png", BGR)[1].ravel()
    np.testing.assert_array_equal(decode_image_message(SimpleNamespace(format="jpg", data=data)), BGR)


@settings(max_examples=300)
@given(
    st.sampled_from([*PIXELS_BY_ENCODING, "mono8", "8UC2", "64FC1", "h264", ""]),
    *[st.integers(0, 9)] * 3,
    st.integers(-2, 2),
)
def test_decode_image_message_returns_image_or_raises_reloc_error_for_any_header(
    encoding, width, height, bytes_per_pixel, length_offset
):
    step = width * bytes_per_pixel
    data = bytes(max(0, step * height + length_offset // 2))
    try:
        image = decode_image_message(
            SimpleNamespace(width=width, height=height, encoding=encoding, is_bigendian=0, step=step, data=data)
        )
    except RelocError:
        return
    assert image.dtype == np.uint8 and image.shape[1] == width


@pytest.mark.parametrize(
    ("image_format", "pixels"),
    [
        ("rgb8; png compressed bgr8", BGR),
        ("rgb8; png compressed rgb8", BGR[..., ::-1]),
        ("rgb8; png compressed ", BGR[..., ::-1]),
        ("rgba8; png compressed bgra8", PIXELS_BY_ENCODING["bgra8"]),
        ("yuv422; png compressed bgr8", BGR),
        ("bayer_rggb8; png compressed ", PIXELS_BY_ENCODING["bayer_rggb8"]),
        ("bayer_rggb8; png compressed bayer_rggb8", PIXELS_BY_ENCODING["bayer_rggb8"]),
        ("bayer_gbrg16; png compressed ", PIXELS_BY_ENCODING["bayer_gbrg16"]),
    ],
)
def test_decode_image_message_applies_compressed_format(image_format, pixels):
    data = cv2.imencode(".png", pixels)[1].tobytes()
    np.testing.assert_allclose(decode_image_message(SimpleNamespace(format=image_format, data=data)), BGR, atol=2)


def test_decode_image_message_preserves_bayer_image_converted_to_gray():
    gray = PIXELS_BY_ENCODING["bayer_rggb8"]
    compressed_message = SimpleNamespace(format="bayer_rggb8; png compressed mono8", data=cv2.imencode(".png", gray)[1])
    np.testing.assert_array_equal(decode_image_message(compressed_message), gray)


@pytest.mark.parametrize(("encoding", "step"), [("nv21", 18), ("nv24", 24), ("nv24", 36)])
def test_decode_image_message_accepts_step_that_includes_chroma(encoding, step):
    raw_message = make_raw_message(PIXELS_BY_ENCODING[encoding], encoding)
    raw_message.step = step
    np.testing.assert_allclose(decode_image_message(raw_message), BGR, atol=2)


@pytest.mark.parametrize("encoding", PIXELS_BY_ENCODING)
def test_decode_image_message_decodes_zstd_transport(encoding):
    compressed_message = make_zstd_message(make_raw_message(PIXELS_BY_ENCODING[encoding], encoding, padding=4))
    np.testing.assert_allclose(decode_image_message(compressed_message), BGR, atol=2)


@pytest.mark.parametrize(("height", "expected"), [(8, "larger than its header"), (2**31, "limit of 256 MiB")])
def test_decode_image_message_rejects_zstd_decompression_bomb(height, expected):
    raw_message = SimpleNamespace(height=height, width=12, is_bigendian=0, step=12, encoding="mono8", data=bytes(10**6))
    with pytest.raises(RelocError, match=expected):
        decode_image_message(make_zstd_message(raw_message))
