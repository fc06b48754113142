"""Skyline detection on real photos and on held-out synthetic ones, by the filters alone and with the network.

A column is correct within 0.5% of the image's height. Errors are those of the confident columns, and are positive
downward. Without ground truth in a column, as beside the partial traces of terrain/glacier, it is not scored.
"""

import argparse
import json
import time

import cv2
import numpy as np
from scipy.ndimage import median_filter

from common import DATA_DIRECTORY, print_header, print_row
from reloc_core.imaging.images import read_image
from reloc_terrain.skyline.detection import MIN_CONFIDENCE, Skyline, detect_skyline
from reloc_terrain.skyline.filters import apply_filters
from reloc_terrain.skyline.path import find_best_path
from reloc_terrain.training.scenes import FIRST_VALIDATION_SEED, render_scene_photos

TOLERANCE_RATIO = 0.005
FIRST_TEST_SEED = FIRST_VALIDATION_SEED + 1000  # thresholds were chosen on the seeds before it


def load_skies():
    for path in sorted((DATA_DIRECTORY / "terrain/skies/images").iterdir()):
        is_terrain = read_image(path.parents[1] / "masks" / f"{path.stem}.png")[..., 0] > 127
        yield read_image(path), np.where(is_terrain.any(axis=0), is_terrain.argmax(axis=0) - 0.5, np.inf)


def load_glacier():
    for path in sorted((DATA_DIRECTORY / "terrain/glacier/images").iterdir()):
        image = read_image(path)
        rows = np.full(image.shape[1], np.nan)
        for trace in json.loads((path.parents[1] / "skylines" / f"{path.stem}.json").read_text()):
            x, y = np.array(sorted(trace)).T
            rows = np.fmin(rows, np.interp(np.arange(len(rows)), x, y, np.nan, np.nan))
        yield image, rows


def load_synthetic():
    """A confident column is correct on the true skyline, even where that counts as not visible."""
    for seed in range(FIRST_TEST_SEED, FIRST_TEST_SEED + 60):
        (photo,) = render_scene_photos(seed, (1024, 704), 1)
        yield photo.image, np.where(photo.skyline_rows > -0.5, photo.skyline_rows, np.inf)


def load_photos_without_sky():
    for directory in ("scenes/kitchen/query/images", "scenes/desk/query/images", "samples/drone"):
        paths = sorted(
            path for path in (DATA_DIRECTORY / directory).rglob("*") if path.suffix.lower() in (".jpg", ".png")
        )
        for image in map(read_image, paths[:: max(len(paths) // 18, 1)]):
            yield image, np.full(image.shape[1], np.inf)


def detect_with_filters(image):
    """The paper's method: the filters at Canny's edges, then the best path. The confidence is the filters' score."""
    rows, columns = np.nonzero(cv2.Canny(image, 10, 30))
    scores = np.zeros(image.shape[:2], np.float32)
    scores[rows, columns] = apply_filters(image, rows, columns)[0].clip(0, 1)
    rows, columns = find_best_path(scores, 0.05, 10), np.arange(image.shape[1])
    offsets = apply_filters(image, rows, columns)[1].clip(-1, 1)
    return Skyline(np.c_[columns, rows + offsets], median_filter(scores[rows, columns], 15), np.empty((0, 0, 4)))


def measure_detector(detect, samples):
    results, start_time = [], time.process_time()
    for image, true_rows in samples:
        skyline = detect(image)
        errors = skyline.pixels[:, 1] - true_rows[np.rint(skyline.pixels[:, 0]).astype(int)]
        results.append((errors, np.abs(errors) <= TOLERANCE_RATIO * len(image), skyline.confidences >= MIN_CONFIDENCE))
    milliseconds = 1000 * (time.process_time() - start_time) / len(samples)
    errors, is_correct, is_confident = map(np.concatenate, zip(*results))
    is_scored = is_confident & ~np.isnan(errors)
    cells = ["–"] * 3
    if np.isfinite(errors[is_scored]).any():
        correct_ratio, errors = is_correct[is_scored].mean(), errors[is_scored]
        cells = [f"{correct_ratio:.1%}", f"{np.median(np.abs(errors)):.2f} px", f"{np.median(errors):+.2f} px"]
    return f"{is_confident.mean():.1%}", *cells, f"{milliseconds:.0f} ms"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    cv2.setNumThreads(1)
    print_header("Photos", "Detector", "Confident", "Correct", "Median error", "Bias", "CPU time")
    for name, load_samples in {
        "skies": load_skies,
        "glacier": load_glacier,
        "synthetic": load_synthetic,
        "without sky": load_photos_without_sky,
    }.items():
        samples = list(load_samples())
        for label, detect in {"filters alone": detect_with_filters, "with the network": detect_skyline}.items():
            print_row(f"{name} ({len(samples)})", label, *measure_detector(detect, samples))


if __name__ == "__main__":
    main()
