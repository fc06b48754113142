"""Measure priors in a row of identical small atria, each with its own capture: as a site, and as a map with no submaps.

.venv/bin/python benchmarks/priors.py [--copies COUNT...] [--queries COUNT]
"""

from dataclasses import replace

import cv2
import numpy as np

from common import create_parser, print_header, print_row
from reloc_core import Localizer, Prior
from reloc_core.hypotheses.generators import SequenceState
from reloc_core.poses import Similarity, normalize_vectors
from reloc_core.runtime.threads import configure_thread_pools
from reloc_mapping.build import build_map, build_single_map
from reloc_mapping.cache import Cache
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.trajectory import read_trajectory
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_mapping.learning.settings import INSTANT_EFFORT, BuildSettings
from reloc_sim import atrium
from result_table import RESULT_COLUMNS, format_results

SPACING = np.array([1.2 * atrium.MIN_SIZE_METERS[0], 0, 0])
RADIUS_METERS, ERROR_METERS = 3.0, 2.0  # of a prior
BUILDERS = {"site": build_map, "single": build_single_map}


def get_or_create_copy(cache_directory, index):
    """The seed fixes the atrium. Another frame count gives another capture, and other queries."""
    if not (directory := cache_directory / f"copy{index}").exists():
        atrium.write_atrium(directory, 0, 60 - index, 20, atrium.MIN_SIZE_METERS, atrium.SMALL_CAMERA)
    return directory


def get_or_build_row(cache_directory, kind, copy_count):
    if not (path := cache_directory / f"row{copy_count}-{kind}.reloc").exists():
        frames = []
        for index in range(copy_count):
            capture = read_capture(get_or_create_copy(cache_directory, index) / "capture", cache_directory)
            moved_frames = (frame.apply_transform(Similarity(translation=index * SPACING)) for frame in capture.frames)
            frames += [replace(frame, name=f"{index}-{frame.name}") for frame in moved_frames]
        cache = Cache(cache_directory / "row-stages")
        BUILDERS[kind](replace(capture, frames=frames), cache, BuildSettings(INSTANT_EFFORT))[0].save(path)
    return path


def generate_queries(cache_directory, copy_count, query_count):
    """Yield images with their poses, from each atrium and from both heights in turn."""
    for query_index in range(min(query_count, 40 * copy_count)):
        row, index = divmod(query_index, copy_count)
        directory = get_or_create_copy(cache_directory, index) / ("medium", "low")[row % 2]
        truth = read_trajectory(directory / "truth.txt")
        pose = Similarity(translation=index * SPACING).transform_pose(truth.poses[row // 2])
        yield cv2.imread(directory / "images" / truth.names[row // 2]), pose


def make_priors(position, rng):
    """By name. Only the strict and the non-strict prior identify the atrium."""
    center = position + ERROR_METERS * normalize_vectors(rng.normal(size=3))
    neighbor_offset = SPACING * (1 if position[0] < SPACING[0] / 2 else -1)
    return {
        "none": None,
        "strict": Prior(center, RADIUS_METERS),
        "non-strict": Prior(center, RADIUS_METERS, is_strict=False),
        "over two atria": Prior(position + neighbor_offset / 2, SPACING[0] / 2 + 1),
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--copies", type=int, nargs="+", default=[2, 4], metavar="COUNT", help="of the atrium")
    parser.add_argument("--queries", type=int, default=80, metavar="COUNT", help="in each row")
    parser.add_argument("--kinds", nargs="+", choices=BUILDERS, default=list(BUILDERS))
    args = parser.parse_args()
    configure_thread_pools()
    print_header("Atria", "Submaps", "Prior", *RESULT_COLUMNS)
    for copy_count in args.copies:
        for kind in args.kinds:
            localizer, rng = Localizer.load(get_or_build_row(args.work, kind, copy_count)), np.random.default_rng(0)
            samples = [
                EvaluationSample(name, pose, localizer.locate(image, state=SequenceState(prior=prior)))
                for image, pose in generate_queries(args.work, copy_count, args.queries)
                for name, prior in make_priors(pose[:3, 3], rng).items()
            ]
            for name in dict.fromkeys(sample.name for sample in samples):
                cells = format_results([sample for sample in samples if sample.name == name])
                print_row(copy_count, len(localizer.map.submaps), name, *cells)


if __name__ == "__main__":
    main()
