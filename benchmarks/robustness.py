"""Measure locating with occluders, changed light and wrong calibrations, and on other days.

.venv/bin/python benchmarks/robustness.py [--effort EFFORT] [SET...]
"""

from common import DEFAULT_EFFORT, create_parser, format_covariance_metrics, print_header, print_row
from disturbances import CALIBRATION_FAULTS, DISTURBANCES
from labeled_sets import create_query_sets
from reloc_core import Camera, Tracker
from reloc_mapping.evaluation.extended_metrics import compute_extended_metrics
from reloc_mapping.evaluation.metrics import EvaluationSample

# The name of each set's scene, its kind of change, and its mode.
SETS = {
    **{kind: ("kitchen", kind, None) for kind in (*DISTURBANCES, *CALIBRATION_FAULTS)},
    **{f"{kind}-tracked": ("kitchen", kind, "track") for kind in CALIBRATION_FAULTS},
    **{name: (name, "clean", None) for name in ("campus", "night", "reichstag")},
    "reichstag-uncalibrated": ("reichstag", "clean", "auto"),
}


def evaluate_set(query_set, localizer, kind, mode, max_count):
    """Return the metrics of `reloc eval`, and the number of wrong poses by the set's own limits."""
    locate, samples = (Tracker(localizer) if mode == "track" else localizer).locate, []
    for image, camera, true_pose in query_set.generate_queries(kind, max_count):
        camera = Camera.from_image_size(*camera.size) if mode == "auto" else camera
        samples.append(EvaluationSample("", true_pose, locate(image, camera)))
    poses = [(sample.result.map_from_camera, sample.true_pose) for sample in samples if sample.result.ok]
    return compute_extended_metrics(samples), sum(query_set.is_wrong(*pair) for pair in poses)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("sets", nargs="*", choices=SETS, metavar="SET", help=f"of {', '.join(SETS)}")
    parser.add_argument("--effort", default=DEFAULT_EFFORT)
    parser.add_argument("--queries", type=int, default=50, help="the most in a set")
    args = parser.parse_args()
    query_sets = create_query_sets(args.work)
    print_header("Set", "Answered", "Within 5 cm, 5°", "Wrong", "Inside 95%", "Sigma / error", "Median time")
    for name in args.sets or SETS:
        scene_name, kind, mode = SETS[name]
        localizer = query_sets[scene_name].load_localizer(args.work, args.effort)
        metrics, wrong_count = evaluate_set(query_sets[scene_name], localizer, kind, mode, args.queries)
        recall = f"{metrics['within_5cm_5deg']:.0%}" if scene_name == "kitchen" else "–"
        cells = *format_covariance_metrics(metrics), f"{metrics['median_ms']:.0f} ms"
        print_row(name, f"{metrics['answered']:.0%}", recall, wrong_count, *cells)


if __name__ == "__main__":
    main()
