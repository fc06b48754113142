"""reloc render: views of a mesh, as a data set."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from tqdm import tqdm

from reloc_cli.sampling_options import add_sampling_arguments, parse_sampling
from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.io.calibration_file import load_camera
from reloc_core.io.files import write_directory
from reloc_core.io.outputs import EMPTY_DIRECTORY, Output, check_outputs
from reloc_core.runtime.command_line import MAX_RENDER_SEED, check_range, list_input_paths
from reloc_core.runtime.terminal import print_line
from reloc_mapping.capture.formats import read_capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.model_files import check_mesh_file
from reloc_sim.io.contact_sheet import ContactSheet
from reloc_sim.io.dataset import write_capture
from reloc_sim.renderers import RENDERERS, open_renderer
from reloc_sim.sampling import sample_views

DEFAULT_CAMERA = Camera(640, 480, 500, 500, 319.5, 239.5)
MAX_VIEW_COUNT = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("mesh", type=Path, metavar="MESH", help="a coloured GLB, OBJ or PLY")
    add_argument("--out", type=Path, metavar="DIRECTORY", required=True, help="a new or empty directory")
    add_argument(
        "--capture", type=Path, help="posed photos of the scene, which give the scale, the up direction and the camera"
    )
    add_argument("--camera", type=Path, metavar="FILE", help="a calibration to render with, ignoring its distortion")
    add_argument("--metric", action="store_true", help="the mesh is in metres, though no --capture says so")
    add_argument("--views", type=int, default=200, metavar="N", help="(default: 200)")
    add_argument("--renderer", choices=RENDERERS, default="embedded", help="(default: embedded)")
    add_argument("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    add_sampling_arguments(parser)


def run_subcommand(args: argparse.Namespace) -> None:
    check_range("--views", args.views, 1, MAX_VIEW_COUNT)
    check_range("--seed", args.seed, 0, MAX_RENDER_SEED)
    check_outputs([Output(args.out, "--out", EMPTY_DIRECTORY)], list_input_paths(args, "out"))
    check_mesh_file(args.mesh)
    sampling, contact_sheet = parse_sampling(args), ContactSheet()
    with TemporaryDirectory() as cache_directory:
        capture = read_capture(args.capture, Path(cache_directory)) if args.capture else None
    frames, is_metric = (capture.frames, capture.metric or args.metric) if capture else ([], args.metric)
    camera = load_camera(args.camera).to_pinhole() if args.camera else select_render_camera(frames)
    mesh, poses = read_colored_mesh(args.mesh), [frame.map_from_camera for frame in frames]
    with open_renderer(args.renderer, mesh, camera) as renderer, write_directory(args.out) as directory:
        views = sample_views(renderer, mesh, poses, camera, args.views, np.random.default_rng(args.seed), sampling)
        progress = tqdm(contact_sheet.collect_thumbnails(views), "rendering", args.views, unit="view", disable=None)
        write_capture(directory, camera, progress, is_metric)
        (directory / "contact_sheet.jpg").write_bytes(cv2.imencode(".jpg", contact_sheet.compose_image())[1])
    print_line(f"Wrote {args.views} views to {args.out}. Look at {args.out / 'contact_sheet.jpg'}")


def read_colored_mesh(path: Path) -> Mesh:
    from reloc_mapping.surface.meshing.mesh_file import read_mesh  # Open3D and trimesh are slow to import

    mesh = read_mesh(path)
    if (mesh.texture == mesh.texture[0, 0]).all():
        raise RelocError(
            f"{path}: has no colours, or its texture file is missing; "
            f"texture it from photos with `reloc mesh CAPTURE --mesh {path} --out FILE.glb`"
        )
    return mesh


def select_render_camera(frames: list[Frame]) -> Camera:
    """Return the first frame's camera as a pinhole of at most 640 pixels a side, or else DEFAULT_CAMERA."""
    camera = frames[0].camera.to_pinhole() if frames else DEFAULT_CAMERA
    return camera.scale_intrinsics(min(1.0, DEFAULT_CAMERA.width / max(camera.size)))
