"""The output of `reloc label`: a photo, a video, or a directory of both."""

import os
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain, count
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from reloc_core import RelocError
from reloc_core.io.files import write_atomically
from reloc_core.io.image_file import IMAGE_SUFFIXES
from reloc_core.io.outputs import EMPTY_DIRECTORY, Output, OutputKind
from reloc_core.poses import Array
from reloc_mapping.capture.file_discovery import VIDEO_SUFFIXES
from reloc_mapping.evaluation.explanation.directory import make_file_stem

PHOTO_FORMATS, VIDEO_SUFFIX = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}, ".mp4"
COMMENT = "written by reloc label"
COMMENT_SEARCH_BYTES = 256  # A photo has its comment at the start, and a video at the end.
ENCODER_OPTIONS = {"crf": "18", "colorspace": "smpte170m"}  # the matrix with which PyAV converts BGR
TIME_BASE, DEFAULT_FRAME_RATE = Fraction(1, 90_000), 30


def is_labeled_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        start = stream.read(COMMENT_SEARCH_BYTES)
        stream.seek(-len(start), os.SEEK_END)
        return not start or COMMENT.encode() in start + stream.read()


LABELED_FILE_KIND = OutputKind("a file that reloc label wrote", is_labeled_file)


def make_label_output(path: Path) -> Output:
    """`path` is a directory unless it has the suffix of an image or a video."""
    if (suffix := path.suffix.lower()) in (*PHOTO_FORMATS, VIDEO_SUFFIX):
        return Output(path, "--out", LABELED_FILE_KIND)
    if suffix in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".gif"):
        raise RelocError(f"{path}: this format cannot be written; give --out a .jpg, .png or .mp4 file, or a directory")
    return Output(path, "--out", EMPTY_DIRECTORY)


def make_unused_path(directory: Path, name: str, suffix: str) -> Path:
    """A path in `directory` that is named after an input, with a number if that name is taken."""
    stem = make_file_stem(name)
    stems = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(path for stem in stems if not (path := directory / f"{stem}{suffix}").exists())


def write_photo(path: Path, image: Array) -> None:
    png_info = PngInfo()
    png_info.add_text("Comment", COMMENT)
    with write_atomically(path) as stream:
        Image.fromarray(image[..., ::-1]).save(
            stream, PHOTO_FORMATS[path.suffix.lower()], quality=95, subsampling=0, comment=COMMENT, pnginfo=png_info
        )


def write_video(path: Path, images: Iterable[Array], stamps: list[float]) -> None:
    """Write BGR `images` as H.264, in the size of the first. `stamps` are in seconds, and need not be regular."""
    import av  # imported lazily: only videos need it

    periods = [period for period in np.diff(stamps) if period >= TIME_BASE]
    rate = Fraction(1 / np.median(periods) if periods else DEFAULT_FRAME_RATE).limit_denominator(1001)
    with write_atomically(path) as file, av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = COMMENT
        stream, ticks = container.add_stream("libx264", rate, ENCODER_OPTIONS, time_base=TIME_BASE), -1
        for image, stamp in zip(images, stamps):
            # The chroma planes need even sides.
            image = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
            if ticks < 0:
                stream.cctx.height, stream.cctx.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            ticks = max(round((stamp - stamps[0]) / TIME_BASE), ticks + 1)
            frame.pts, frame.time_base = ticks, TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
