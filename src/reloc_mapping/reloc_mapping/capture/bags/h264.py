"""Detecting dropped H.264 frames. FFmpeg conceals them without an error, so that later frames show stale content."""

import re

NON_IDR_SLICE, IDR_SLICE, SEQUENCE_PARAMETER_SET = 1, 5, 7
HIGH_PROFILES = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
HEADER_BYTES = 32  # more than the fields that are read here take


class BitReader:
    """Raises ValueError past the end of the data."""

    def __init__(self, data: bytes) -> None:
        self._bits = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def read_bits(self, count: int) -> int:
        value, self._bits = int(self._bits[:count], 2), self._bits[count:]
        return value

    def read_golomb(self) -> int:
        return self.read_bits(2 * self._bits.index("1") + 1) - 1


class FrameGapDetector:
    """Tracks `frame_num`, which counts reference frames (ITU-T H.264, 7.4.3)."""

    def __init__(self) -> None:
        self._bit_count: int | None = None
        self._reference_number: int | None = None

    def detect_gap(self, access_unit: bytes) -> bool:
        """Whether a reference frame is missing before this one. The decoder reports malformed units itself."""
        for start_code in re.finditer(b"\0\0\1", access_unit):
            bits = BitReader(access_unit[start_code.end() : start_code.end() + HEADER_BYTES])
            try:
                is_reference, unit_type = bits.read_bits(3) > 0, bits.read_bits(5)
                if unit_type == SEQUENCE_PARAMETER_SET:
                    self._bit_count = _read_frame_number_bit_count(bits)
                elif unit_type in (NON_IDR_SLICE, IDR_SLICE) and self._bit_count:
                    for _ in range(3):  # first_mb_in_slice, slice_type, pic_parameter_set_id
                        bits.read_golomb()
                    number, previous = bits.read_bits(self._bit_count), self._reference_number
                    self._reference_number = number if is_reference else previous
                    if unit_type == IDR_SLICE or previous is None:
                        return False
                    return (number - previous) % (1 << self._bit_count) > 1
            except ValueError:
                return False
        return False


def _read_frame_number_bit_count(bits: BitReader) -> int | None:
    """None for a stream with scaling matrices or separate colour planes, which camera encoders rarely write."""
    profile = bits.read_bits(24) >> 16
    bits.read_golomb()  # seq_parameter_set_id
    if profile in HIGH_PROFILES:
        if bits.read_golomb() == 3 and bits.read_bits(1):
            return None
        bits.read_golomb(), bits.read_golomb()  # bit depths
        if bits.read_bits(2) & 1:
            return None
    return min(bits.read_golomb() + 4, 16)
