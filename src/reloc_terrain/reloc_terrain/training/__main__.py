"""Train the skyline detector on synthetic photos. The weights in reloc_terrain/skyline come from the defaults."""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from tqdm import trange

from reloc_terrain.skyline.filters import FILTERS_PATH
from reloc_terrain.skyline.network import NETWORK_PATH
from reloc_terrain.training.least_squares import fit_filters
from reloc_terrain.training.network import SkylineNetwork, export_network
from reloc_terrain.training.optimization import train_network
from reloc_terrain.training.scenes import render_scene_photos

SEED = 0
PHOTO_SIZE, PHOTOS_PER_VIEW = (512, 384), 4
FILTER_PHOTO_COUNT = 800


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m reloc_terrain.training", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the directory for the weights")
    parser.add_argument("--views", type=int, default=1200, help="the number of views to render, at 3 MB of memory each")
    parser.add_argument("--steps", type=int, default=22_000, help="the number of the network's training steps")
    arguments = parser.parse_args(argv)
    if min(arguments.views, arguments.steps) < 1:
        parser.error("--views and --steps must be at least 1")
    arguments.out.mkdir(parents=True, exist_ok=True)
    # The order of floating-point sums, and so the result, depends on the thread count.
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(SEED)

    seeds = trange(arguments.views, desc="rendering", mininterval=30)
    photos = [photo for seed in seeds for photo in render_scene_photos(seed, PHOTO_SIZE, PHOTOS_PER_VIEW)]
    np.save(arguments.out / FILTERS_PATH.name, fit_filters(photos[:FILTER_PHOTO_COUNT], SEED))
    network = SkylineNetwork()
    train_network(network, photos, arguments.steps, SEED)
    (arguments.out / NETWORK_PATH.name).write_bytes(export_network(network))


if __name__ == "__main__":
    main()
