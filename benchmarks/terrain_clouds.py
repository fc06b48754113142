"""Simulated maps of a drone's survey over a terrain: landmarks with vegetation and outliers, placed by biased GPS."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from reloc_core import Camera, Map
from reloc_core.geometry.geodesy import enu_to_geodetic, geodetic_to_enu
from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.map.alignment_uncertainty import SFM_FOCAL_SIGMA, AlignmentUncertainty
from reloc_core.map.layers import Keyframes, Landmarks
from reloc_core.poses import compute_pose_delta, make_pose
from reloc_mapping.fitting.covariance import estimate_covariance
from reloc_mapping.fitting.georeferencing import UpPrior, fit_gps_positions
from reloc_terrain.frames import GridFrame
from reloc_terrain.rendering.surface import sample_grid, sample_heights
from reloc_terrain.rendering.view import make_camera_pose
from reloc_terrain.synthetic.landscape import generate_noise

CAMERA = Camera(640, 480, 520, 520, 319.5, 239.5)
ROW_COUNT, COLUMN_COUNT, POINT_COUNT = 4, 5, 4000
GPS_NOISE_METERS, ALTITUDE_BIAS_SIGMA_METERS = (3, 3, 5), 15
MAX_TREE_METERS, FOREST_PATCH_METERS, OUTLIER_RATIO = 25, 150, 0.05


@dataclass(frozen=True)
class Survey:
    """A square of `side` meters about `center` in the grid frame."""

    center: tuple[float, float]
    side: float
    bias_meters: float = 30.0  # horizontal
    forest_ratio: float = 0.3  # of the area
    canopy_ratio: float = 0.8  # of the landmarks in a forest that are on trees


def make_survey_poses(surface, survey, random):
    """Nadir cameras in the grid frame, in rows at one altitude."""
    steps = (np.linspace(-0.3, 0.3, count) * survey.side for count in (COLUMN_COUNT, ROW_COUNT))
    positions = np.stack(np.meshgrid(*steps), axis=-1)
    positions[1::2] = positions[1::2, ::-1]
    x, y = (positions.reshape(-1, 2) + survey.center).T
    altitude = np.nanmax(sample_heights(surface, x, y)) + max(0.35 * survey.side, 40)
    return np.array([make_camera_pose([*xy, altitude], random.normal(0, 5), random.normal(-88, 1)) for xy in zip(x, y)])


def sample_gps_errors(count, bias_meters, random):
    azimuth, altitude_bias = random.uniform(0, 2 * np.pi), random.normal(0, ALTITUDE_BIAS_SIGMA_METERS)
    bias = bias_meters * np.sin(azimuth), bias_meters * np.cos(azimuth), altitude_bias
    return random.normal(bias, GPS_NOISE_METERS, (count, 3))


def sample_landmarks(surface, survey, random):
    """In the grid frame."""
    offsets = random.uniform(-0.5, 0.5, (POINT_COUNT, 2)) * survey.side
    x, y = (offsets + survey.center).T
    noise = sample_grid(generate_noise(random, (64, 64), 64 * FOREST_PATCH_METERS / 3000), 3000 / 64, *offsets.T)
    is_tree = (noise > np.quantile(noise, 1 - survey.forest_ratio)) & (random.random(len(x)) < survey.canopy_ratio)
    heights = sample_heights(surface, x, y) + is_tree * random.uniform(0.3, 1, len(x)) * MAX_TREE_METERS
    sigmas = np.where(random.random(len(x)) < OUTLIER_RATIO, 0.05, 0.0005) * survey.side
    points = np.c_[x, y, heights] + random.normal(size=(len(x), 3)) * sigmas[:, None]
    return points[np.isfinite(heights)]


def simulate_map(surface, terrain_datum, survey, random):
    """The map as its GPS tags place it, and its cameras' true poses in the terrain map's frame."""
    frame = GridFrame(terrain_datum)
    poses = np.array([frame.convert_pose_to_map(pose) for pose in make_survey_poses(surface, survey, random)])
    points, positions = frame.convert_points_to_map(sample_landmarks(surface, survey, random)), poses[:, :3, 3]
    indices = np.arange(len(points)) * len(poses) // len(points)
    axes = poses[indices, :3, 2]
    points += random.normal(0, SFM_FOCAL_SIGMA) * axes * np.vecdot(points - positions[indices], axes)[:, None]

    tags = enu_to_geodetic(positions + sample_gps_errors(len(poses), survey.bias_meters, random), terrain_datum)
    targets, up = geodetic_to_enu(tags, tags[0]), UpPrior(np.array([0.0, 0, 1]), np.radians(10))
    map_from_true, _ = fit_gps_positions(positions, targets, up)
    fitted = map_from_true.transform_points(positions)
    covariance = estimate_covariance(fitted, targets - fitted, up.rotation_information)
    alignment = AlignmentUncertainty(
        fitted.mean(0), covariance, f"{len(poses)} GPS tags", is_georeference=True, focal_sigma=SFM_FOCAL_SIGMA
    )
    ids, jpeg = np.arange(len(poses)), cv2.imencode(".jpg", np.zeros((CAMERA.height, CAMERA.width), np.uint8))[1]
    cameras = np.tile([CAMERA.width, CAMERA.height, CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy], (len(ids), 1))
    jpegs, jpeg_offsets = np.tile(jpeg, len(ids)), np.arange(len(ids) + 1) * len(jpeg)
    map = Map(
        camera=CAMERA,
        map_from_local=map_from_true,
        local_poses=poses,
        frame_ids=ids,
        frame_names=[f"{index:02}.jpg" for index in ids],
        frame_stamps=[None] * len(ids),
        frame_capture_indices=0 * ids,
        metric=True,
        info={},
        uncertainty_model=UncertaintyModel((1.0, 1.0), 0.0, 0.0, 1.0),
        datum=tuple(tags[0].tolist()),
        vertical_datum="ellipsoid",
        alignment=alignment,
        layers={
            "keyframes": Keyframes(ids, 0 * ids, 0 * ids, poses, cameras, jpegs, jpeg_offsets),
            "landmarks": Landmarks(indices, np.zeros((len(points), 2)), points, -axes),
        },
    )
    return map, poses


def compute_camera_errors(map, true_poses, terrain_datum):
    """The n × 6 errors in the frame of `map`, whose heights are ellipsoidal, and their covariances."""
    origin_geodetic = enu_to_geodetic(1000 * np.eye(4, 3, -1), terrain_datum)
    origin, *axis_ends = geodetic_to_enu(origin_geodetic, map.datum)
    map_from_terrain = make_pose(Rotation.from_matrix((axis_ends - origin).T / 1000).as_matrix(), origin)
    covariances = [map.alignment.compute_pose_covariance(pose[:3, 3]) for pose in map.frame_poses]
    return compute_pose_delta(map.frame_poses, map_from_terrain @ true_poses), np.array(covariances)
