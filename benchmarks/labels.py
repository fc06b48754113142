"""Label synthetic flights past 30 summits, offline, online and each frame alone.

The poses are the true ones with noise. The true terrain has four times the model's resolution, and each summit is
given with its true height, up to a cell from its true position.
"""

import time
from itertools import pairwise

import numpy as np

import label_flight as flight
from common import create_parser, print_header, print_row
from reloc_terrain.labels.layout import LAYOUTS
from reloc_terrain.labels.places import convert_places_to_grid
from reloc_terrain.labels.rows import Rows
from reloc_terrain.labels.text import TextRenderer
from reloc_terrain.labels.visibility import AnchorFinder

DATUM, SUMMIT_COUNT, CAMERA = (46.5, 9.8, 0.0), 30, flight.FLIGHT_CAMERA
COLUMNS = "Layout", "Labels", "Overlaps", "Hidden", "Visible summits labelled", "Movement", "Jumps", "Toggles", "CPU"
MIN_JUMP_PIXELS = 10


def simulate_flight(seed, frame_count, is_random):
    """The anchors of each frame, each place's label width, and each frame's places that are in view or visible."""
    (world, model), random = flight.generate_world(seed), np.random.default_rng(seed)
    poses, summits = flight.make_flight(world, frame_count), flight.list_summits(world)
    summits = random.permutation(summits[CAMERA.is_in_frustum((summits - poses[0][:3, 3]) @ poses[0][:3, :3])])
    summits = (summits if is_random else summits[np.argsort(-summits[:, 2])])[:SUMMIT_COUNT]
    assert len(summits) == SUMMIT_COUNT
    errors = random.uniform(-1, 1, summits.shape) * (model.cell_size, model.cell_size, 0) / np.sqrt(2)
    places = flight.make_places(summits + errors, DATUM)
    grid_places = convert_places_to_grid(places, model, DATUM)
    summits = summits[[places.names.index(name) for name in grid_places.names]]
    finder, frames, truth = AnchorFinder(model, grid_places.points), [{}], []
    for pose in poses:
        frames.append(finder.find_anchors(CAMERA, flight.add_pose_noise(pose, random), frames[-1]))
        is_visible = np.array([flight.compute_clearance(world, pose[:3, 3], summit) > 0 for summit in summits])
        truth.append((CAMERA.is_in_frustum((summits - pose[:3, 3]) @ pose[:3, :3]), is_visible))
    widths = [TextRenderer().render_text(name, Rows(*CAMERA.size)).shape[1] for name in grid_places.names]
    return frames[1:], widths, np.array(truth)


def measure_layout(place_labels, flights):
    """The cells of COLUMNS after the first."""
    start_time = time.process_time()
    labelings = [list(place_labels(frames, widths.__getitem__, Rows(*CAMERA.size))) for frames, widths, _ in flights]
    frames = [labels for labeling in labelings for labels in labeling]
    milliseconds = 1000 * (time.process_time() - start_time) / len(frames)
    in_view, is_visible = np.concat([truth for *_, truth in flights]).transpose(1, 0, 2)
    is_labeled = np.array([np.isin(range(SUMMIT_COUNT), [label.place_index for label in labels]) for labels in frames])
    movements = np.concat([flight.list_movements(labeling) for labeling in labelings])
    toggle_count = sum(
        (first != second).sum() for flags in np.split(is_labeled, len(flights)) for first, second in pairwise(flags)
    )
    return [
        is_labeled.sum(),
        sum(map(flight.count_overlaps, frames)),
        (is_labeled & ~is_visible).sum(),
        f"{is_labeled[in_view & is_visible].mean():.0%}",
        f"{movements.mean():.2f} px",
        (movements >= MIN_JUMP_PIXELS).sum(),
        toggle_count,
        f"{milliseconds:.1f} ms",
    ]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10, 15)), help="one for each flight")
    parser.add_argument("--frames", type=int, default=600, help="of each flight, at 30 Hz")
    parser.add_argument("--random", action="store_true", help="take any summits in the first view, not the highest")
    args = parser.parse_args()
    flights = [simulate_flight(seed, args.frames, args.random) for seed in args.seeds]
    in_view, is_visible = np.concat([truth for *_, truth in flights]).transpose(1, 0, 2)
    print(f"Of {in_view.sum()} summits in view over all frames, {(in_view & ~is_visible).sum()} are hidden.\n")
    print_header(*COLUMNS)
    for name, place_labels in (LAYOUTS | {"each frame alone": flight.place_labels_alone}).items():
        print_row(name, *measure_layout(place_labels, flights))


if __name__ == "__main__":
    main()
