import itertools
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reloc_core import Camera
from reloc_terrain.rendering.view import PixelClass
from reloc_terrain.skyline.detection import MIN_CONFIDENCE, detect_skyline
from reloc_terrain.skyline.filters import FILTERS_PATH
from reloc_terrain.skyline.network import NETWORK_PATH
from reloc_terrain.skyline.path import find_best_path
from reloc_terrain.synthetic.geometry import render_geometry
from reloc_terrain.synthetic.landscape import generate_terrain
from reloc_terrain.synthetic.photos import CLEAR_WEATHER, shade_geometry
from reloc_terrain.training.scenes import render_clutter_photo
from terrain_scene import make_grid_pose


@cache
def get_geometry():
    terrain = generate_terrain(5000)  # not a terrain of the training
    return render_geometry(terrain, Camera(512, 384, 500, 500, 255.5, 191.5), make_grid_pose(terrain, 0, 0, 40, 100))


@cache
def get_photo(seed=0, **weather):
    return shade_geometry(get_geometry(), np.random.default_rng(seed), replace(CLEAR_WEATHER, **weather))


def detect_errors(image, true_rows):
    """The error of each column, and whether it is confident."""
    skyline = detect_skyline(image)
    return skyline.pixels[:, 1] - true_rows, skyline.confidences >= MIN_CONFIDENCE


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.floats(0, 1), st.floats(0, 2))
def test_path_is_the_optimum_of_an_exhaustive_search(seed, step_cost, jump_cost):
    scores = np.random.default_rng(seed).normal(size=(5, 4))

    def compute_total(rows):
        return scores[rows, range(4)].sum() - np.minimum(step_cost * np.abs(np.diff(rows)), jump_cost).sum()

    expected_total = max(map(compute_total, itertools.product(range(5), repeat=4)))
    assert compute_total(find_best_path(scores, step_cost, jump_cost)) == pytest.approx(expected_total, abs=1e-4)


@pytest.mark.parametrize("weather", [{}, {"snow_cover": 0.9}, {"cloud_cover": 0.6}, {"sun_elevation": 2}], ids=str)
def test_skyline_is_subpixel_and_unbiased(weather):
    photo = get_photo(**weather)
    errors, is_confident = detect_errors(photo.image, photo.skyline_rows)
    assert is_confident.mean() > 0.7
    assert np.quantile(np.abs(errors[is_confident]), 0.9) < 0.8
    assert abs(np.median(errors[is_confident])) < 0.1


def test_class_probabilities_find_the_sky_and_the_snow():
    photo = get_photo(snow_cover=0.5)
    probabilities = detect_skyline(photo.image).class_probabilities
    assert probabilities.dtype == np.float32 and np.allclose(probabilities.sum(axis=2), 1, atol=1e-5)
    classes = cv2.resize(probabilities, photo.image.shape[1::-1]).argmax(axis=2)
    assert ((classes == PixelClass.SKY) == (photo.classes == PixelClass.SKY)).mean() > 0.98
    assert (classes == photo.classes).mean() > 0.8


def test_a_large_gray_image_gives_its_own_pixel_coordinates():
    photo = get_photo()
    image = cv2.resize(cv2.cvtColor(photo.image, cv2.COLOR_BGR2GRAY), None, fx=6, fy=6, interpolation=cv2.INTER_CUBIC)
    skyline = detect_skyline(image)
    x, y = ((skyline.pixels + 0.5) / 6 - 0.5)[skyline.confidences >= MIN_CONFIDENCE].T
    assert len(skyline.pixels) == 1024 and len(x) > 700
    assert np.median(np.abs(y - np.interp(x, np.arange(512), photo.skyline_rows))) < 0.2


def test_a_ridge_that_leaves_the_image_is_confident_only_inside():
    photo = get_photo()
    top = int(np.median(photo.skyline_rows))
    rows = photo.skyline_rows - top
    errors, is_confident = detect_errors(photo.image[top:], rows)
    assert not is_confident[rows < -2].any()
    assert is_confident[rows > 4].mean() > 0.7
    assert np.quantile(np.abs(errors[is_confident]), 0.9) < 1


@pytest.mark.parametrize("weather", [{"low_cloud_cover": 0.8}, {"foreground_object_count": 10}], ids=str)
def test_occluders_give_low_confidence_instead_of_a_false_line(weather):
    photos = [get_photo(seed, cloud_cover=0.4, **weather) for seed in range(5)]
    errors, is_confident = zip(*(detect_errors(photo.image, photo.skyline_rows) for photo in photos))
    false_ratios = (np.array(is_confident) & (np.abs(errors) > 3)).mean(axis=1)
    assert np.mean([photo.skyline_visibility for photo in photos]) < 0.7
    assert np.mean(is_confident) > 0.2
    # Where a cloud hides the whole far range, as with seed 1, the ridge in front of it looks like a skyline.
    assert (false_ratios > 0.02).sum() <= ("low_cloud_cover" in weather)


def test_a_mirrored_photo_has_the_mirrored_skyline():
    skyline, mirrored = (detect_skyline(get_photo().image[:, ::step]) for step in (1, -1))
    assert np.median(np.abs(skyline.pixels[:, 1] - mirrored.pixels[::-1, 1])) < 0.1
    assert np.abs(skyline.confidences - mirrored.confidences[::-1]).mean() < 0.02


def test_images_without_a_skyline_have_no_confident_column():
    random, rows = np.random.default_rng(0), get_photo().skyline_rows
    images = {
        "ground": get_photo().image[int(rows.max()) + 5 :],
        "clouds": get_photo(cloud_cover=0.6).image[: int(rows.min()) - 5],
        "fog": get_photo(haze_distance=20).image,
        "clutter": render_clutter_photo(random, (512, 384)).image,
        "noise": random.integers(256, size=(240, 320, 3), dtype=np.uint8),
        "black": np.zeros((240, 320), np.uint8),
    }
    assert [name for name, image in images.items() if detect_skyline(image).confidences.max() >= MIN_CONFIDENCE] == []


def test_masked_columns_have_no_confidence():
    confidences = detect_skyline(get_photo().image, np.array([[False, True]])).confidences
    assert not confidences[:256].any()
    assert (confidences[270:] >= MIN_CONFIDENCE).mean() > 0.8


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000, 3), (3000, 1, 3)])
def test_degenerate_sizes_give_a_result_without_confidence(shape):
    skyline = detect_skyline(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    assert np.isfinite(skyline.pixels).all() and skyline.confidences.max() < MIN_CONFIDENCE


def test_weights_are_small():
    assert NETWORK_PATH.stat().st_size + FILTERS_PATH.stat().st_size < 600_000
