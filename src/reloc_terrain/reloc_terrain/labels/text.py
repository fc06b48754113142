"""Rendering a name as one line of text, in the first font that has its glyphs."""

import unicodedata
from bisect import bisect_right
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reloc_core import RelocError
from reloc_core.poses import Array
from reloc_core.runtime.terminal import UNSAFE_CHARACTER_PATTERN
from reloc_terrain.labels.rows import MIN_FONT_PIXELS, Rows

# Pillow searches the system's font directories for these. Its own font has no accents, so OpenCV's is the last resort.
SYSTEM_FONT_NAMES = ("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf")
MAX_NAME_LENGTH, ELLIPSIS = 100, "…"
NONCHARACTER = "\uffff"  # Every font draws it as its missing glyph.
BASELINE_RATIO = 0.75  # of a label's height

type FontName = str | None  # None for OpenCV's font


def normalize_text(name: str) -> str:
    """One line of at most MAX_NAME_LENGTH characters and an ellipsis. Control characters become spaces."""
    text = unicodedata.normalize("NFC", " ".join(UNSAFE_CHARACTER_PATTERN.sub(" ", name[:1000]).split()))
    return text if len(text) <= MAX_NAME_LENGTH else text[:MAX_NAME_LENGTH] + ELLIPSIS


class TextRenderer:
    def __init__(self, font_path: Path | None = None) -> None:
        """The font at `font_path` is tried before the system's."""
        self._font_names: list[FontName] = []
        for font_name in SYSTEM_FONT_NAMES:
            with suppress(OSError):
                self._font_names.append(str(ImageFont.truetype(font_name).path))
        self._font_names.append(None)
        if font_path:
            try:
                load_font(str(font_path), MIN_FONT_PIXELS).getmask("A")
            except OSError as error:
                raise RelocError(
                    f"{font_path}: is no font that can be read; give --font a .ttf or .otf file"
                ) from error
            self._font_names.insert(0, str(font_path))

    def select_font(self, text: str) -> tuple[FontName, int]:
        """The first font that lacks the fewest characters of `text`, and that count."""
        counts = {name: sum(is_glyph_missing(name, character) for character in text) for name in self._font_names}
        return min(counts.items(), key=lambda entry: entry[1])

    def render_text(self, text: str, rows: Rows) -> Array:
        """The text's opacity as uint8, in the size of its label. Text that is too wide ends in an ellipsis."""
        return render_shortened_line(text, self.select_font(text)[0], rows)


@lru_cache(maxsize=1024)
def render_shortened_line(text: str, font_name: FontName, rows: Rows) -> Array:
    def render_prefix(length: int) -> Array:
        return render_line(text[:length].rstrip() + ELLIPSIS, font_name, rows)

    if (opacity := render_line(text, font_name, rows)).shape[1] <= rows.max_label_width:
        return opacity
    length = bisect_right(range(1, len(text)), rows.max_label_width, key=lambda length: render_prefix(length).shape[1])
    return render_prefix(length)[:, : rows.max_label_width]


def render_line(text: str, font_name: FontName, rows: Rows) -> Array:
    origin = rows.gap, round(BASELINE_RATIO * rows.label_height)
    if font_name is None:
        face = cv2.FontFace("sans")
        width = cv2.getTextSize((0, 0), text, origin, face, rows.font_size)[2]
        opacity = np.zeros((rows.label_height, width + 2 * rows.gap), np.uint8)
        return cv2.putText(opacity, text, origin, 255, face, rows.font_size)[1]
    font = load_font(font_name, rows.font_size)
    image = Image.new("L", (round(font.getlength(text)) + 2 * rows.gap, rows.label_height))
    ImageDraw.Draw(image).text(origin, text, 255, font, anchor="ls")
    return np.asarray(image)


@cache
def is_glyph_missing(font_name: FontName, character: str) -> bool:
    glyph, missing_glyph = (render_line(text, font_name, Rows(1000, 1000)) for text in (character, NONCHARACTER))
    return not character.isascii() and np.array_equal(glyph, missing_glyph)


@lru_cache(maxsize=16)
def load_font(font_name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(font_name, size)
