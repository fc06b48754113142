"""Time each mode through Python and the command, from 320×240 to 4K. benchmarks/node.py does so for the ROS topic.

.venv/bin/python benchmarks/speed.py
"""

import time

import cv2
import numpy as np

from common import DATA_DIRECTORY, create_parser, get_or_build_map, print_header, print_row, run_locate
from reloc_core import Camera, Localizer, load_camera
from reloc_core.imaging.images import read_image

IMAGE_SIZES = ((320, 240), (640, 480), (1280, 720), (1920, 1080), (3840, 2160))
FRAME_COUNT = 60


def resize_and_crop(image, camera, width, height) -> tuple[np.ndarray, Camera]:
    camera = camera.scale_intrinsics(width / camera.width)
    top = (camera.height - height) // 2
    return cv2.resize(image, camera.size)[top : top + height].copy(), camera.crop_intrinsics(0, top, width, height)


def measure_median_latency(locate, frames):
    """Format the median time of `locate`, which receives the previous frame's pose as its prior."""
    results = []
    for image, camera in frames:
        results.append(locate(image, camera, results[-1].map_from_camera if results else None))
    return f"{np.median([result.ms for result in results]):.1f} ms"


def time_locate_command(*arguments):
    start_time = time.monotonic()
    run_locate(*arguments)
    return time.monotonic() - start_time


def main():
    cache_directory, scene = create_parser(__doc__).parse_args().work, DATA_DIRECTORY / "scenes/kitchen"
    map_path = get_or_build_map(cache_directory, "kitchen", scene / "capture")
    localizer, camera = Localizer.load(map_path), load_camera(scene / "query/camera.yaml")
    images = [read_image(image_path) for image_path in sorted((scene / "query/images").iterdir())[:FRAME_COUNT]]
    modes = {
        "Cascade": lambda image, camera, near: localizer.locate(image, camera),
        "Tracking": localizer.locate,
        "Regressor": lambda image, camera, near: localizer.regress(image, camera),
        "Refusal, mirrored": lambda image, camera, near: localizer.locate(cv2.flip(image, 1), camera),
    }
    print_header("Size", *modes, "`reloc locate`, one image")
    for size in IMAGE_SIZES:
        frames = [resize_and_crop(image, camera, *size) for image in images]
        image_path, calibration_path, (image, resized_camera) = (
            cache_directory / "one.jpg",
            cache_directory / "one.yaml",
            frames[0],
        )
        cv2.imwrite(str(image_path), image)
        matrix = resized_camera.matrix.ravel().tolist()
        calibration_path.write_text(
            f"image_width: {size[0]}\nimage_height: {size[1]}\ncamera_matrix:\n  data: {matrix}\n"
        )
        seconds = np.median([time_locate_command(map_path, image_path, "--camera", calibration_path) for _ in range(3)])
        print_row(
            "{}×{}".format(*size),
            *(measure_median_latency(locate, frames) for locate in modes.values()),
            f"{seconds:.2f} s",
        )


if __name__ == "__main__":
    main()
