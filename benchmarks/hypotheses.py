"""Label every refined hypothesis as right or wrong by the true pose, and measure how the verifier separates them.

.venv/bin/python benchmarks/hypotheses.py [--effort EFFORT] [--csv FILE] [SCENE...]
"""

import csv
from itertools import islice
from pathlib import Path

from common import create_parser, get_or_create_atrium, print_header, print_row
from disturbances import ALL_KINDS
from labeled_sets import create_query_sets
from reloc_core.cascade import Cascade
from reloc_core.coarse_methods import create_regressor
from reloc_core.hypotheses.generators import Query
from reloc_core.imaging.images import read_image
from reloc_core.imaging.pyramid import Pyramid
from reloc_core.verification.verifier import get_rejection_reason

SCENE_NAMES = ("kitchen", "yard", "courtyard", "desk", "campus", "reichstag")
OTHER_SEEDS = range(1, 8)
COLUMNS = ("scene", "kind", "query", "is_right", "is_accepted", "support", "contradiction", "precision", "score")


def generate_foreign_queries(scene_name, query_sets, cache_directory, max_count):
    """Yield images and cameras of the other scenes, and for the yard also of its look-alikes."""
    for other_name in SCENE_NAMES:
        if other_name != scene_name:
            yield from (query[:2] for query in query_sets[other_name].generate_queries("clean", max_count))
    if scene_name == "yard":
        camera = next(query_sets["yard"].generate_queries("clean", 1))[1]
        for seed in OTHER_SEEDS:
            paths = sorted((get_or_create_atrium(cache_directory, seed, is_small=True) / "capture/images").iterdir())
            yield from ((read_image(path), camera) for path in islice(paths, 0, None, -(-len(paths) // max_count)))


def generate_queries(scene_name, query_sets, cache_directory, max_count):
    """Yield the kind, image, camera and true pose of each query. The pose is None if every pose is wrong."""
    for kind in ALL_KINDS:
        for image, camera, true_pose in query_sets[scene_name].generate_queries(kind, max_count):
            yield kind, image, camera, None if kind == "mirrored" else true_pose
    for image, camera in generate_foreign_queries(scene_name, query_sets, cache_directory, max_count):
        yield "foreign", image, camera, None


def label_scene(scene_name, query_sets, args):
    """Return a row of COLUMNS for each hypothesis, and whether each query's pose is right: None for a refusal."""
    query_set, rows, outcomes = query_sets[scene_name], [], []
    localizer = query_set.load_localizer(args.work, args.effort)
    map = localizer.map
    cascade = Cascade(map, create_regressor(map.regressor, map.depth) if "regressor" in map.layers else None)
    for index, (kind, image, camera, true_pose) in enumerate(
        generate_queries(scene_name, query_sets, args.work, args.queries)
    ):

        def is_right(pose, true_pose=true_pose):
            return true_pose is not None and not query_set.is_wrong(pose, true_pose)

        for candidate in cascade.list_candidates(Query(Pyramid(image, camera))):
            labels = (
                is_right(map.map_from_local.transform_pose(candidate.to_estimate().pose)),
                not get_rejection_reason(candidate),
            )
            evidence = candidate.evidence
            values = evidence.support, evidence.contradiction, evidence.precision, candidate.score
            rows.append(dict(zip(COLUMNS, (scene_name, kind, index, *labels, *values))))
        result = localizer.locate(image, camera)
        outcomes.append(is_right(result.map_from_camera) if result.ok else None)
    return rows, outcomes


def format_accepted_count(rows, is_right):
    accepted_flags = [row["is_accepted"] for row in rows if row["is_right"] == is_right]
    return f"{sum(accepted_flags)} of {len(accepted_flags)}"


def main():
    parser = create_parser(__doc__)
    parser.add_argument("scenes", nargs="*", choices=SCENE_NAMES, metavar="SCENE", help=f"of {', '.join(SCENE_NAMES)}")
    parser.add_argument("--effort", default="instant")
    parser.add_argument("--queries", type=int, default=5, help="the most of each kind")
    parser.add_argument("--csv", type=Path, help="write each hypothesis with its label and its evidence")
    args = parser.parse_args()
    query_sets, all_rows = create_query_sets(args.work), []
    print_header("Scene", "Queries", "Right hypotheses accepted", "Wrong ones accepted", "Right poses", "Wrong poses")
    for name in args.scenes or SCENE_NAMES:
        rows, outcomes = label_scene(name, query_sets, args)
        counts = format_accepted_count(rows, is_right=True), format_accepted_count(rows, is_right=False)
        print_row(name, len(outcomes), *counts, outcomes.count(True), outcomes.count(False))
        all_rows += rows
    if args.csv:
        with args.csv.open("w", newline="") as stream:
            writer = csv.DictWriter(stream, COLUMNS)
            writer.writeheader()
            writer.writerows(all_rows)


if __name__ == "__main__":
    main()
