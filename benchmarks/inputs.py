"""Map and locate from typical user inputs, and print the tables of docs/benchmarks.md.

.venv/bin/python benchmarks/inputs.py [drone] [video] [utm] [queries] [--effort EFFORT]

drone    builds from 15 of the GPS-tagged photos, and locates the other 3
video    builds from the kitchen as an MP4 with no poses, and aligns that map to the true trajectory
utm      builds from the kitchen with every pose shifted by 500 km and 5,400 km
queries  locates grey, 16-bit, alpha, EXIF-rotated and resized copies of the kitchen's queries
"""

import json
import shutil

import cv2
import numpy as np
import yaml
from PIL import Image

from common import (
    DATA_DIRECTORY,
    DEFAULT_EFFORT,
    RELOC_EXECUTABLE,
    create_parser,
    format_build_cost,
    format_median_error,
    get_or_build_map,
    get_or_build_map_at_effort,
    print_header,
    print_row,
    run_eval,
    run_locate,
    run_process,
    write_colmap_poses,
)
from reloc_core import Map, load_camera
from reloc_core.geometry.geodesy import geodetic_to_enu
from reloc_core.poses import make_pose
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.sfm.exif import read_tags
from reloc_mapping.evaluation.trajectory_output import write_trajectory

KITCHEN_DIRECTORY = DATA_DIRECTORY / "scenes/kitchen"
FRAME_RATE_HZ = 7.5  # of the kitchen's capture
UTM_OFFSET_METERS = np.array([500e3, 5400e3, 0])
DRONE_QUERIES = ("DJI_0020.JPG", "DJI_0027.JPG", "DJI_0033.JPG")  # one from each flight line


def save_rotated_image(path, image):
    tags = Image.Exif()
    tags[274] = 6
    Image.fromarray(np.rot90(image[..., ::-1])).save(path, exif=tags, compress_level=1)


def make_resizing_writer(factor):
    return lambda path, image: cv2.imwrite(path, cv2.resize(image, None, None, factor, factor, cv2.INTER_AREA))


QUERY_VARIANTS = {  # the function that saves a query, and the scale factor of its calibration
    "grey": (lambda map_path, image: cv2.imwrite(map_path, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)), 1),
    "16-bit": (lambda map_path, image: cv2.imwrite(map_path, image.astype(np.uint16) * 257), 1),
    "with alpha": (lambda map_path, image: cv2.imwrite(map_path, cv2.cvtColor(image, cv2.COLOR_BGR2BGRA)), 1),
    "EXIF-rotated": (save_rotated_image, 1),
    "half size": (make_resizing_writer(0.5), 1),
    "half size with its calibration": (make_resizing_writer(0.5), 0.5),
    "double size": (make_resizing_writer(2), 1),
}


def read_kitchen_frames(args):
    return read_capture(KITCHEN_DIRECTORY / "capture", args.work).frames


def print_kitchen_row(name, map_path, query_directory):
    metrics = run_eval(map_path, query_directory)
    print_row(name, f"{metrics['within_5cm_5deg']:.1%}", format_median_error(metrics), f"{metrics['wrong']:.0f}")


def benchmark_drone(args):
    for image_path in (DATA_DIRECTORY / "samples/drone").iterdir():
        directory = args.work / ("drone3" if image_path.name in DRONE_QUERIES else "drone15")
        directory.mkdir(exist_ok=True)
        if not (directory / image_path.name).exists():
            shutil.copyfile(image_path, directory / image_path.name)
    map_path = get_or_build_map_at_effort(args.work, "drone15", args.work / "drone15", args.effort)
    print_header("Drone photo", "From its GPS tag")
    for row in map(json.loads, run_locate(map_path, args.work / "drone3").splitlines()):
        gps_position = geodetic_to_enu(
            read_tags(args.work / "drone3" / row["image"]).geodetic, Map.load(map_path).datum
        )
        print_row(row["image"], row.get("reason") or f"{np.linalg.norm(row['position'] - gps_position):.2f} m")
    print(f"\ndrone15: {format_build_cost(map_path)}\n")


def benchmark_video(args):
    frames, video_path, aligned_map_path = (
        read_kitchen_frames(args),
        args.work / "kitchen.mp4",
        args.work / "kitchen-video-aligned.reloc",
    )
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"mp4v"), FRAME_RATE_HZ, frames[0].camera.size)
    for frame in frames:
        writer.write(cv2.imread(str(frame.image_path)))
    writer.release()
    write_trajectory(
        video_path.with_suffix(".tum"), [(i / FRAME_RATE_HZ, frame.map_from_camera) for i, frame in enumerate(frames)]
    )
    run_process(
        RELOC_EXECUTABLE,
        "align",
        get_or_build_map_at_effort(args.work, "kitchen-video", video_path, args.effort),
        "--trajectory",
        video_path.with_suffix(".tum"),
        "--out",
        aligned_map_path,
    )
    print_kitchen_row("mapped from an MP4, then aligned", aligned_map_path, KITCHEN_DIRECTORY / "query")


def benchmark_utm(args):
    scene = args.work / "kitchen-utm"
    if not scene.exists():
        for relative_path in (
            "capture/images",
            "capture/depth",
            "query/images",
            "query/camera.yaml",
            "capture/sparse/cameras.txt",
        ):
            (scene / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (scene / relative_path).symlink_to((KITCHEN_DIRECTORY / relative_path).resolve())
    write_colmap_poses(
        scene / "capture/sparse/images.txt",
        [
            (frame.name, make_pose(np.eye(3), UTM_OFFSET_METERS) @ frame.map_from_camera)
            for frame in read_kitchen_frames(args)
        ],
    )
    ground_truth = np.loadtxt(KITCHEN_DIRECTORY / "query/truth.txt", dtype=object)
    ground_truth[:, 1:4] = ground_truth[:, 1:4].astype(float) + UTM_OFFSET_METERS
    np.savetxt(scene / "query/truth.txt", ground_truth, "%s")
    print_kitchen_row(
        "poses shifted by 500 km and 5,400 km",
        get_or_build_map_at_effort(args.work, scene.name, scene / "capture", args.effort),
        scene / "query",
    )


def benchmark_queries(args):
    map_path, directory = get_or_build_map(args.work, "kitchen", KITCHEN_DIRECTORY / "capture"), args.work / "altered"
    print_kitchen_row("clean", map_path, KITCHEN_DIRECTORY / "query")
    (directory / "images").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(KITCHEN_DIRECTORY / "query/truth.txt", directory / "truth.txt")
    for name, (save_image, scale) in QUERY_VARIANTS.items():
        camera = load_camera(KITCHEN_DIRECTORY / "query/camera.yaml").scale_intrinsics(scale)
        (directory / "camera.yaml").write_text(
            yaml.safe_dump({"width": camera.width, "height": camera.height, "k": camera.matrix.tolist()})
        )
        # PNG is lossless, so it adds no other change.
        for image_path in (KITCHEN_DIRECTORY / "query/images").iterdir():
            save_image(str(directory / "images" / f"{image_path.stem}.png"), cv2.imread(str(image_path)))
        print_kitchen_row(f"queries: {name}", map_path, directory)
    shutil.rmtree(directory)


def main():
    benchmarks, parser = (
        {
            benchmark.__name__.removeprefix("benchmark_"): benchmark
            for benchmark in (benchmark_drone, benchmark_queries, benchmark_utm, benchmark_video)
        },
        create_parser(__doc__),
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--effort", default=DEFAULT_EFFORT, help="of the drone, video and UTM maps")
    args = parser.parse_args()
    if unknown_names := set(args.parts) - set(benchmarks):
        parser.error(f"no such part: {', '.join(unknown_names)}")
    args.work.mkdir(parents=True, exist_ok=True)
    selected_benchmarks = [benchmark for name, benchmark in benchmarks.items() if name in (args.parts or benchmarks)]
    for benchmark in selected_benchmarks:
        if benchmark is next(
            (candidate for candidate in selected_benchmarks if candidate is not benchmark_drone), None
        ):
            print_header("Kitchen", "Within 5 cm, 5°", "Median error", "Wrong")
        benchmark(args)


if __name__ == "__main__":
    main()
