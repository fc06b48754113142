"""Feeds mutated files to each parser. Any exception but RelocError is a failure, and its input is saved."""

import argparse
import io
import json
import os
import random
import re
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from reloc_core import RelocError, load_camera
from reloc_core.imaging.images import read_image
from reloc_core.io.calibration_file import load_imu_mount
from reloc_mapping.alignment.positions import read_positions
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.sfm.exif import read_tags
from reloc_mapping.capture.trajectory import TrajectoryMatcher, read_trajectory

INPUT_DIRECTORY = Path(__file__).parents[1] / "tests/inputs"
TOKENS = [
    *(bytes([byte]) for byte in b'\0\t\n\r "#%&*,-./:;<>[\\]{|}09e\xff'),
    *b"nan inf -1 0 1e308 1e-320 99999999999999999999999 null true [] {} .. ../ C:\\ &a *a [mm] qw name".split(),
    "²٣−\ufeff\u2028".encode(),
    b"a" * 300,
]
MAX_SECONDS_PER_INPUT = 2.0
IDENTITY = np.eye(4).tolist()
IDENTITY_TEXT = " ".join(map(str, np.ravel(IDENTITY)))
KALIBR_SAMPLE = (
    f"cam0:\n T_cam_imu: {IDENTITY}\n timeshift_cam_imu: 0.1\n intrinsics: [9, 9, 4, 3]\n resolution: [8, 6]\n"
)
CAMERA_INFO_SAMPLE = "width: 8\nheight: 6\nK: [9,0,4,0,9,3,0,0,1]\nk1: 0.1\nbinning_x: 2\nroi: {width: 4, height: 4}\n"
METASHAPE_SAMPLE = (
    '<document><chunk><sensors><sensor id="0" type="frame"><resolution width="8" height="6"/><calibration><f>9</f>'
    '<b2>0.1</b2><k1>0.1</k1></calibration></sensor></sensors><cameras><camera sensor_id="0" label="a"><transform>'
    f"{IDENTITY_TEXT}</transform></camera></cameras><transform><rotation>1 0 0 0 1 0 0 0 1</rotation>"
    "<translation>0 6378137 0</translation><scale>2</scale></transform></chunk></document>"
)
NERF_FRAME = {"file_path": "a", "depth_file_path": "d.png", "mask_path": "a.png", "transform_matrix": IDENTITY}
NERF_SAMPLE = json.dumps(
    {"camera_angle_x": 1.0, "w": 8, "h": 6, "k1": 0.1, "integer_depth_scale": 1, "frames": [NERF_FRAME]}
)
NVM_SAMPLE = "NVM_V3 FixedK 9 4 9 3\n1\na.png 9 1 0 0 0 1 2 3 0.01 0\n"
CAPTURE_SAMPLES = {
    "colmap": {"cameras.txt": "1 OPENCV 8 6 9 9 4 3 0.1 0 0 0\n", "images.txt": "1 1 0 0 0 1 2 3 1 a.png\n1 2 -1\n"},
    "nerf": {"transforms.json": NERF_SAMPLE},
    "metashape": {"cameras.xml": METASHAPE_SAMPLE},
    "nvm_cambridge": {"model.nvm": NVM_SAMPLE, "dataset_train.txt": "Title\n\na.png 1 2 3 1 0 0 0\n"},
    "tum": {"rgb.txt": "1.0 a.png\n", "depth.txt": "1.0 d.png\n", "groundtruth.txt": "1.0 1 2 3 0 0 0 1\n"},
    "seven_scenes": {
        "TrainSplit.txt": "sequence1\n",
        "seq-01/a.pose.txt": IDENTITY_TEXT,
        "camera.yaml": CAMERA_INFO_SAMPLE,
    },
}

type Parser = Callable[[random.Random, Path], object]  # mutates a sample, writes it to a directory, and parses it


def mutate_bytes(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 1, 2, 4, 16, len(data)])
        if (token_matches := list(re.finditer(rb"[\w.+-]+", data[:2000]))) and rng.random() < 0.5:
            start, end = rng.choice(token_matches).span()
        copy_start = rng.randrange(len(data) + 1)
        replacements = [
            rng.choice(TOKENS),
            rng.randbytes(min(end - start, 16)),
            data[copy_start : copy_start + 40],
            b"",
        ]
        data = data[:start] + rng.choices(replacements, [4, 2, 1, 1])[0] + data[end:]
    return data


def make_file_parser(samples: list[bytes], *readers: Callable[[Path], object]) -> Parser:
    def parse(rng: random.Random, directory: Path) -> object:
        (path := directory / "input").write_bytes(mutate_bytes(rng.choice(samples), rng))
        return rng.choice(readers)(path)

    return parse


def make_capture_parser(texts: dict[str, str]) -> Parser:
    def parse(rng: random.Random, directory: Path) -> object:
        if not (directory / "a.png").exists():
            (directory / "seq-01").mkdir()
            for name in ("a.png", "seq-01/a.color.png"):
                Image.new("L", (8, 6), 200).save(directory / name)
            for name in ("d.png", "seq-01/a.depth.png"):
                Image.new("I;16", (8, 6), 1000).save(directory / name)
        mutated_name = rng.choice([*texts])
        for name, text in texts.items():
            (directory / name).write_bytes(mutate_bytes(text.encode(), rng) if name == mutated_name else text.encode())
        return read_capture(directory, directory / ".cache")

    return parse


def read_samples(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(INPUT_DIRECTORY.glob(pattern))]


def encode_tagged_image(format: str) -> bytes:
    exif, stream = Image.Exif(), io.BytesIO()
    exif[274], exif[0x8769], exif[0x8825] = 6, {41989: 28}, {1: "N", 2: (1.0, 2.0, 3.0), 4: (1.0, 2.0, 3.0), 6: 5.0}
    Image.new("RGB", (16, 16)).save(stream, format, exif=exif.tobytes())
    return stream.getvalue()


def list_parsers() -> dict[str, Parser]:
    images = [*read_samples("*.tif", "*.heic"), *map(encode_tagged_image, ("JPEG", "PNG", "TIFF", "WEBP", "AVIF"))]
    return {
        "table": make_file_parser(
            read_samples("traj_*", "truth_*", "pos_*"),
            read_positions,
            lambda path: TrajectoryMatcher(read_trajectory(path), ["000500.jpg", "100.5.png"]),
        ),
        "calibration": make_file_parser(
            [*read_samples("cam_*"), KALIBR_SAMPLE.encode(), CAMERA_INFO_SAMPLE.encode()], load_camera, load_imu_mount
        ),
        "image": make_file_parser(images, read_image, read_tags),
        **{name: make_capture_parser(texts) for name, texts in CAPTURE_SAMPLES.items()},
    }


def fuzz_parser(parse: Parser, seconds: float, seed: int, failure_directory: Path) -> Counter[str]:
    """Counts the outcomes over `seconds` of CPU time."""
    rng, outcomes, deadline = random.Random(seed), Counter[str](), time.process_time() + seconds
    with TemporaryDirectory() as directory, redirect_stderr(io.StringIO()), warnings.catch_warnings(action="error"):
        while (start_time := time.process_time()) < deadline:
            try:
                parse(rng, Path(directory))
                outcome = "read"
            except RelocError:
                outcome = "refused"
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                outcome = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            outcome = "slow" if time.process_time() - start_time > MAX_SECONDS_PER_INPUT else outcome
            if outcome not in ("read", "refused", *outcomes):
                failure_directory.mkdir(parents=True, exist_ok=True)
                Path(directory).copy(failure_directory / f"{outcome} {os.getpid()} {outcomes.total()}")
            outcomes[outcome] += 1
    return outcomes


def main() -> None:
    parsers, argument_parser = list_parsers(), argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("names", nargs="*", choices=parsers, metavar="PARSER", help=", ".join(parsers))
    argument_parser.add_argument("--seconds", type=float, default=300, help="of CPU time for each parser")
    argument_parser.add_argument("--seed", type=int, default=0)
    argument_parser.add_argument("--work", type=Path, required=True, help="the directory for failing inputs")
    args, has_failed = argument_parser.parse_args(), False
    for name in args.names or parsers:
        outcomes = fuzz_parser(parsers[name], args.seconds, args.seed, args.work / name)
        print(f"{name}: {dict(outcomes)}", flush=True)
        has_failed |= bool(outcomes.keys() - {"read", "refused"})
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
