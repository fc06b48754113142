import numpy as np
import torch

from reloc_terrain.skyline.filters import apply_filters
from reloc_terrain.skyline.network import compute_input_features
from reloc_terrain.training.least_squares import fit_filters
from reloc_terrain.training.network import SkylineNetwork
from reloc_terrain.training.optimization import train_network
from reloc_terrain.training.scenes import render_scene_photos


def test_fitted_filters_locate_the_skyline_of_another_photo():
    *photos, photo = render_scene_photos(0, (192, 128), 9)
    columns = np.flatnonzero(photo.skyline_visibility)
    true_rows, filters = photo.skyline_rows[columns], fit_filters(photos, 0)
    rows = np.rint(true_rows).astype(int)
    scores, offsets = apply_filters(photo.image, rows, columns, filters)
    assert np.median(np.abs(rows + offsets - true_rows)) < 0.7 * np.median(np.abs(rows - true_rows))
    assert np.median(scores) > np.median(apply_filters(photo.image, rows + 3, columns, filters)[0]) + 0.3


def test_training_raises_the_probability_of_the_true_skyline():
    torch.manual_seed(0)
    network, (photo,) = SkylineNetwork(), render_scene_photos(0, (512, 384), 1)
    columns = np.flatnonzero(photo.skyline_visibility)

    def compute_log_probability():
        with torch.no_grad():
            logits = network.train()(torch.from_numpy(compute_input_features(photo.image))[None])[0][0]
        return logits.log_softmax(0)[np.rint(photo.skyline_rows[columns]).astype(int), columns].mean()

    initial_log_probability = compute_log_probability()
    train_network(network, [photo], 8, 0)
    assert compute_log_probability() > initial_log_probability + 0.1
