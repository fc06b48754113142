"""Deterministic degraded copies of a scene's queries and capture. docs/scenes.md lists them."""

import shutil
from pathlib import Path

import cv2
import numpy as np

from disturbances import add_crowd
from reloc_core import Camera
from reloc_core.io.files import write_directory

BLUR_RADIUS_RANGE = (0.015, 0.03)  # half the length of the kernel, over the image width
GAMMA = 2.2
WHITE_ELECTRON_RANGE = (4, 12)  # the signal of a white pixel in a dark image
FULL_WELL_ELECTRONS = 200
READ_NOISE_ELECTRONS = 0.7
SPARSE_FRAME_RATIO = 0.3


def add_motion_blur(image, rng):
    """Convolve with a line of random length and direction."""
    radius = int(rng.uniform(*BLUR_RADIUS_RANGE) * image.shape[1])
    angle = rng.uniform(0, np.pi)
    offset_x, offset_y = round(radius * np.cos(angle)), round(radius * np.sin(angle))
    line_mask = cv2.line(
        np.zeros((2 * radius + 1, 2 * radius + 1), np.float32),
        (radius - offset_x, radius - offset_y),
        (radius + offset_x, radius + offset_y),
        color=1,
    )
    return cv2.filter2D(image, ddepth=-1, kernel=line_mask / line_mask.sum())


def underexpose_image(image, rng):
    """Simulate a sensor with shot noise and read noise, at a random fraction of its full well."""
    white_electrons = rng.uniform(*WHITE_ELECTRON_RANGE)
    photoelectrons = rng.poisson(white_electrons * np.power(image / 255, GAMMA))
    signal = rng.normal(photoelectrons, READ_NOISE_ELECTRONS) / FULL_WELL_ELECTRONS
    return np.uint8(255 * np.power(signal.clip(0, 1), 1 / GAMMA))


def mirror_image(image, rng):
    return cv2.flip(image, 1)


def occlude_image(image, rng):
    """Overlay a randomly textured ellipse that spans 50% to 90% of the image width."""
    height, width = image.shape[:2]
    occluder_texture = cv2.resize(
        rng.integers(0, 160, (12, 16, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC
    )
    ellipse = (width * rng.uniform(0.3, 0.7), height * 0.7), (width * rng.uniform(0.5, 0.9), height * 2.0), 0
    return cv2.copyTo(occluder_texture, cv2.ellipse(np.zeros((height, width), np.uint8), ellipse, 1, cv2.FILLED), image)


IMAGE_DEGRADATIONS = {
    "blur": add_motion_blur,
    "dark": underexpose_image,
    "mirrored": mirror_image,
    "blocked": occlude_image,
    "crowd": lambda image, rng: add_crowd(image, Camera.from_image_size(*image.shape[1::-1]), rng)[0],
}


def get_or_create_degraded_queries(cache_directory, query_directory, kind):
    """Return a copy of `query_directory` with IMAGE_DEGRADATIONS[kind] applied to each image."""
    output_directory = cache_directory / f"{query_directory.parent.name}-{query_directory.name}-{kind}"
    if not output_directory.exists():
        rng = np.random.default_rng(0)
        with write_directory(output_directory) as directory:
            (directory / "images").mkdir()
            for name in ("camera.yaml", "truth.txt"):
                shutil.copyfile(query_directory / name, directory / name)
            for path in sorted((query_directory / "images").iterdir()):
                cv2.imwrite(directory / "images" / path.name, IMAGE_DEGRADATIONS[kind](cv2.imread(path), rng))
    return output_directory


def get_or_create_sparse_capture(cache_directory, capture, frame_ratio=SPARSE_FRAME_RATIO):
    """Return a copy of `capture` with only the first `frame_ratio` of the frames in sparse/images.txt."""
    output_directory = cache_directory / f"{capture.parent.name}-sparse/capture"
    if not output_directory.exists():
        lines = (capture / "sparse/images.txt").read_text().splitlines()
        pose_lines = [line for line in lines if not line.startswith("#")][::2]  # The others list 2D points.
        pose_lines = pose_lines[: round(frame_ratio * len(pose_lines))]
        stems = {Path(line.split()[-1]).stem for line in pose_lines}
        with write_directory(output_directory) as directory:
            for path in capture.glob("*/*"):
                if path.stem in stems or path.parent.name == "sparse":
                    (directory / path.parent.name).mkdir(exist_ok=True)
                    shutil.copyfile(path, directory / path.relative_to(capture))
            (directory / "sparse/images.txt").write_text("\n\n".join([*pose_lines, ""]))
    return output_directory
