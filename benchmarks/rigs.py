"""Measure a two-camera rig in the synthetic atrium: blocked cameras, mount errors, look-alikes and mirrored images.

.venv/bin/python benchmarks/rigs.py [--frames COUNT] [--sets NAME...] [--images NAME...]
"""

from functools import partial
from itertools import islice

import cv2
import numpy as np

from common import (
    DEFAULT_EFFORT,
    create_parser,
    get_or_build_map_at_effort,
    get_or_create_atrium,
    print_header,
    print_row,
)
from degradations import occlude_image
from reloc_core import Localizer, Result, Rig, load_camera
from reloc_core.io.files import write_directory
from reloc_core.poses import apply_pose_delta, invert_pose
from reloc_core.runtime.threads import configure_thread_pools
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_sim import atrium
from reloc_sim.atrium.routes import sample_ground_pose
from reloc_sim.atrium.sensors import simulate_query_view
from reloc_sim.io.dataset import write_queries
from reloc_sim.renderers import embedded
from result_table import RESULT_COLUMNS, format_results

# The base has optical axes. One camera looks forward and one backward.
MOUNTS = [apply_pose_delta(np.eye(4), np.array(row)) for row in ([0, 0, 0.2, 0, 0, 0.0], [0.1, 0, -0.2, 0, np.pi, 0])]
MOUNT_SIGMAS = np.repeat([0.01, np.radians(0.5)], 3)  # of the stated mounts, drawn again for each walk
WALK_STEP, WALK_LENGTH = apply_pose_delta(np.eye(4), np.array([0, 0, 0.05, 0, np.radians(2), 0])), 10
LOOK_ALIKE_SEEDS = range(1, 8)


def render_walks(renderer, size, walk_length, rng):
    """Yield the views of each frame. No camera of a walk is inside or against an object."""
    while True:
        start_pose = sample_ground_pose(np.array(size, float), rng)
        poses = [start_pose @ np.linalg.matrix_power(WALK_STEP, index) for index in range(walk_length)]
        renders = [[renderer.render_with_backface_mask(pose @ mount) for mount in MOUNTS] for pose in poses]
        if all(
            backface_mask.mean() < 0.001 and view.depth[view.depth > 0].min() > atrium.MIN_QUERY_DEPTH_METERS
            for frame in renders
            for view, backface_mask in frame
        ):
            yield from ([simulate_query_view(view, rng) for view, _ in frame] for frame in renders)


def get_or_render_frames(cache_directory, seed, is_small, frame_count, walk_length=1):
    """Return the camera, and the base pose and the images of each frame."""
    directory = cache_directory / f"rig{seed}{'-small' * is_small}-{frame_count}x{walk_length}"
    if not directory.exists():
        size, camera = (atrium.MIN_SIZE_METERS, atrium.SMALL_CAMERA)
        size, camera = (size, camera) if is_small else (atrium.DEFAULT_SIZE_METERS, atrium.DEFAULT_CAMERA)
        with embedded.opened(atrium.atrium_mesh(seed, size), camera) as renderer, write_directory(directory) as output:
            frames = [*islice(render_walks(renderer, size, walk_length, np.random.default_rng([seed, 2])), frame_count)]
            for index, views in enumerate(zip(*frames)):
                write_queries(output / str(index), camera, views)
    truth = read_trajectory(directory / "0/truth.txt")
    return load_camera(directory / "0/camera.yaml"), [
        (pose @ invert_pose(MOUNTS[0]), [cv2.imread(directory / f"{index}/images" / name) for index in (0, 1)])
        for name, pose in zip(truth.names, truth.poses)
    ]


def cover_image(image, rng):
    """A blank wall, or a textured object, that fills the view."""
    noise = rng.normal(rng.uniform(20, 200), rng.choice([1, 50]), (12, 16, 3)).clip(0, 255).astype(np.uint8)
    return cv2.resize(noise, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def cover_most_of_image(image, rng):
    """A fifth to a third of the columns stay visible."""
    covered, width = cover_image(image, rng), round(image.shape[1] * rng.uniform(0.2, 0.33))
    columns = slice(start := rng.integers(image.shape[1] - width), start + width)
    covered[:, columns] = image[:, columns]
    return covered


def degrade_one(degrade_image):
    def degrade_images(images, rng):
        index = rng.integers(len(images))
        return [*images[:index], degrade_image(images[index], rng), *images[index + 1 :]]

    return degrade_images


DEGRADATIONS = {
    "clear": lambda images, rng: images,
    "one covered": degrade_one(cover_image),
    "one occluded": degrade_one(occlude_image),
    "both mostly covered": lambda images, rng: [cover_most_of_image(image, rng) for image in images],
}


def evaluate_rig(name, localizer, camera, frames, degrade_images, walk_length=1):
    """Print a row. Each walk starts with no pose."""
    rng, samples, joint_count = np.random.default_rng(0), [], 0
    for index, (pose, images) in enumerate(frames):
        if index % walk_length == 0:
            rig, mounts = Rig(localizer), [apply_pose_delta(mount, rng.normal(0, MOUNT_SIGMAS)) for mount in MOUNTS]
        images = degrade_images(images, rng)
        located = rig.locate(images, [camera] * len(images), mounts)
        result = Result(located.map_from_base, located.covariance, reason=located.reason, ms=located.ms)
        samples.append(EvaluationSample(name, pose, result))
        joint_count += located.ok and sum(each.ok for each in located.results) > 1
    print_row(name, joint_count, *format_results(samples))


def load_localizer(cache_directory, is_small):
    scene = get_or_create_atrium(cache_directory, 0, is_small)
    effort = "quick" if is_small else DEFAULT_EFFORT
    return Localizer.load(get_or_build_map_at_effort(cache_directory, scene.name, scene / "capture", effort))


def measure_single_frames(args, walk_length=1):
    cache_directory, frame_count = args.work, args.frames
    localizer = load_localizer(cache_directory, is_small=False)
    camera, frames = get_or_render_frames(cache_directory, 0, False, frame_count, walk_length)
    for name in args.images:
        evaluate_rig(name + ", tracked" * (walk_length > 1), localizer, camera, frames, DEGRADATIONS[name], walk_length)


def measure_negatives(args):
    """No frame should have a pose."""
    cache_directory, frame_count = args.work, args.frames
    localizer, count = load_localizer(cache_directory, is_small=True), -(-frame_count // len(LOOK_ALIKE_SEEDS))
    camera, frames = get_or_render_frames(cache_directory, 0, True, frame_count // 2)
    # A mirrored rig in a symmetric yard is consistent: both cameras lie in the mirror's plane, or nearly.
    negatives = {
        "mirrored": [(pose, [cv2.flip(image, 1) for image in images]) for pose, images in frames],
        "look-alike": [
            frame for seed in LOOK_ALIKE_SEEDS for frame in get_or_render_frames(cache_directory, seed, True, count)[1]
        ],
    }
    for name, frames in negatives.items():
        for kind in ("clear", "both mostly covered"):
            evaluate_rig(f"{name}, {kind}", localizer, camera, frames, DEGRADATIONS[kind])


SETS = {
    "frames": measure_single_frames,
    "walks": partial(measure_single_frames, walk_length=WALK_LENGTH),
    "negatives": measure_negatives,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--frames", type=int, default=100, metavar="COUNT", help="in each row")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--images", nargs="+", choices=DEGRADATIONS, default=list(DEGRADATIONS))
    args = parser.parse_args()
    configure_thread_pools()
    print_header("Images", "Located by both cameras", *RESULT_COLUMNS)
    for name in args.sets:
        SETS[name](args)


if __name__ == "__main__":
    main()
