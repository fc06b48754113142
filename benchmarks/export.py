"""`reloc export`: the reprojection error of COLMAP models, and occupancy grids against the atrium's true mesh.

The true obstacles are the mesh's surfaces between 0.1 and 1.5 m, the default height band.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import pycolmap
import trimesh
import yaml
from scipy.spatial import KDTree

from common import (
    DATA_DIRECTORY,
    DEFAULT_EFFORT,
    RELOC_EXECUTABLE,
    create_parser,
    get_or_build_map,
    get_or_build_map_at_effort,
    get_or_create_atrium,
    print_header,
    print_row,
    run_process,
)
from reloc_core import Map
from reloc_mapping.export.nav2 import FREE_VALUE, OCCUPIED_VALUE
from reloc_mapping.export.occupancy import GridSettings
from reloc_mapping.export.raster import Raster
from reloc_sim.atrium import DEFAULT_SIZE_METERS, atrium_mesh

TOLERANCE_METERS = 0.1
SAMPLES_PER_SQUARE_METER = 2000
MIN_FURNITURE_HEIGHT_METERS = 0.25  # the lowest obstacle that rays cannot pass over


def measure_colmap_model(map_path, directory):
    run_process(RELOC_EXECUTABLE, "export", map_path, "--to", "colmap", "--out", directory)
    model = pycolmap.Reconstruction(directory / "sparse/0")
    model.update_point_3d_errors()
    error, track_length = model.compute_mean_reprojection_error(), model.compute_mean_track_length()
    return model.num_reg_images(), f"{model.num_points3D():,}", f"{track_length:.1f}", f"{error:.2f} px"


def sample_obstacles(seed):
    mesh, settings = atrium_mesh(seed), GridSettings()
    heights = mesh.vertices[mesh.faces, 2]
    faces = mesh.faces[(heights.max(axis=1) > settings.min_height) & (heights.min(axis=1) < settings.max_height)]
    surface = trimesh.Trimesh(mesh.vertices, faces, process=False)
    points = trimesh.sample.sample_surface(surface, int(SAMPLES_PER_SQUARE_METER * surface.area), seed=0)[0]
    return points[(points[:, 2] > settings.min_height) & (points[:, 2] < settings.max_height)]


def measure_grid(map_path, true_points, yaml_path):
    run_process(RELOC_EXECUTABLE, "export", map_path, "--to", "grid", "--out", yaml_path)
    fields = yaml.safe_load(yaml_path.read_text())
    pixels = cv2.imread(yaml_path.with_name(fields["image"]), cv2.IMREAD_GRAYSCALE)[::-1]
    raster = Raster(np.array(fields["origin"][:2]), fields["resolution"], pixels.shape)
    free_mask, occupied_mask = pixels == FREE_VALUE, pixels == OCCUPIED_VALUE
    centers = raster.origin + (np.argwhere(occupied_mask)[:, ::-1] + 0.5) * raster.resolution
    is_wall = (np.abs(true_points[:, :2]) > np.divide(DEFAULT_SIZE_METERS[:2], 2) - 0.01).any(axis=1)
    wall_mask = raster.draw_points(true_points[is_wall])
    furniture_mask = raster.draw_points(true_points[~is_wall & (true_points[:, 2] > MIN_FURNITURE_HEIGHT_METERS)])
    positions = Map.load(map_path).frame_poses[:, :3, 3]
    return (
        f"{np.mean(KDTree(true_points[:, :2]).query(centers)[0] <= TOLERANCE_METERS):.1%}",
        f"{free_mask[raster.draw_segments(np.stack([positions[:-1], positions[1:]], axis=1))].mean():.2%}",
        f"{free_mask[wall_mask].mean():.2%}",
        f"{raster.dilate_mask(occupied_mask, TOLERANCE_METERS)[wall_mask].mean():.0%}",
        f"{free_mask[furniture_mask].mean():.1%}",
        f"{free_mask.sum() * raster.resolution**2 / np.prod(DEFAULT_SIZE_METERS[:2]):.0%}",
    )


def get_or_build_map_without_depth(cache_directory, name, capture):
    with TemporaryDirectory() as directory:
        shutil.copytree(capture, Path(directory, "capture"), ignore=shutil.ignore_patterns("depth"))
        path = get_or_build_map(cache_directory, f"{name}-no-depth", Path(directory, "capture"), "--effort", "instant")
    run_process(RELOC_EXECUTABLE, "align", path, "--out", metric_path := path.with_stem(f"{path.stem}-m"), "--metric")
    return metric_path


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--scenes", nargs="*", default=["kitchen", "courtyard", "atrium0"], help="for COLMAP models")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2], help="of the atria, for grids")
    parser.add_argument("--no-depth", action="store_true", help="build the grids' maps from the images alone")
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        print_header("Map", "Images", "Points", "Track length", "Mean reprojection error")
        for name in args.scenes:
            is_atrium = name.startswith("atrium")
            scene = get_or_create_atrium(args.work, name[6:]) if is_atrium else DATA_DIRECTORY / "scenes" / name
            map_path = get_or_build_map_at_effort(args.work, name, scene / "capture", DEFAULT_EFFORT)
            print_row(name, *measure_colmap_model(map_path, Path(directory, name)))
        print()
        columns = "Occupied within 10 cm", "Path free", "Walls free", "Walls occupied", "Furniture free", "Area free"
        print_header("Map", *columns)
        for seed in args.seeds:
            name, capture = f"atrium{seed}", get_or_create_atrium(args.work, seed) / "capture"
            map_path = (get_or_build_map_without_depth if args.no_depth else get_or_build_map)(args.work, name, capture)
            print_row(name, *measure_grid(map_path, sample_obstacles(seed), Path(directory, "grid.yaml")))


if __name__ == "__main__":
    main()
