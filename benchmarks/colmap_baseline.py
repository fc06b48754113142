"""Map a capture and locate queries with COLMAP at its default options, on all cores. Print one JSON object.

.venv/bin/python benchmarks/colmap_baseline.py CAPTURE [QUERIES...]

Mapping matches the SIFT features of neighbouring images, and triangulates them at the capture's poses. Locating matches
a query's features against the mean descriptor of each 3D point. `mapping_seconds` excludes the interpreter's start-up.
`metrics` holds, for each QUERIES directory, the metrics of `reloc eval --json`, timed from decoded pixels to the pose.
"""

import json
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pycolmap

from peer_evaluation import evaluate_queries, parse_peer_arguments
from reloc_core.poses import make_pose

NEIGHBOR_COUNT = 8  # of each image
MIN_AXIS_COSINE = 0.5  # between the optical axes of a pair
IMAGES_PER_STRIDE = 40  # In a video the nearest frames have no baseline, so the stride grows with the image count.
MAX_DISTANCE_RATIO = 0.8  # of the nearest descriptor to the second nearest
MIN_INLIER_COUNT = 30  # COLMAP's default for registering an image


@dataclass(frozen=True)
class PointMap:
    positions: np.ndarray  # n × 3
    descriptors: np.ndarray  # n × 128, of unit length


def normalize_descriptors(descriptors):
    descriptors = np.array(descriptors, np.float32)
    descriptors /= np.linalg.norm(descriptors, axis=1)[:, None]
    return descriptors


def select_image_pairs(images):
    """Pair each image with every stride-th nearest of those that face the same way. Return sorted pairs of names."""
    centers = np.array([image.projection_center() for image in images])
    axes = np.array([image.viewing_direction() for image in images])
    stride, pairs = max(len(images) // IMAGES_PER_STRIDE, 1), set()
    for index, image in enumerate(images):
        order = np.argsort(np.linalg.norm(centers - centers[index], axis=1), kind="stable")
        candidates = order[(order != index) & (axes[order] @ axes[index] > MIN_AXIS_COSINE)]
        for neighbor_index in candidates[stride - 1 : stride * NEIGHBOR_COUNT : stride]:
            pairs.add(tuple(sorted([image.name, images[neighbor_index].name])))
    return sorted(pairs)


def create_database(path, reconstruction):
    """Write the cameras and images of `reconstruction` to a new database, with the same ids."""
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for camera in reconstruction.cameras.values():
            database.write_camera(camera, use_camera_id=True)
        for rig in reconstruction.rigs.values():
            database.write_rig(rig, use_rig_id=True)
        for frame in reconstruction.frames.values():
            database.write_frame(frame, use_frame_id=True)
        for image in reconstruction.images.values():
            database.write_image(image, use_image_id=True)


def compute_point_map(reconstruction, database_path):
    """Give each triangulated point the normalized mean of the descriptors in its track."""
    points = list(reconstruction.points3D.values())
    with pycolmap.Database.open(database_path) as database:
        descriptors_by_image = {
            image_id: normalize_descriptors(database.read_descriptors(image_id).data)
            for image_id in reconstruction.images
        }
    descriptor_sums = [
        sum(descriptors_by_image[element.image_id][element.point2D_idx] for element in point.track.elements)
        for point in points
    ]
    return PointMap(np.array([point.xyz for point in points]), normalize_descriptors(descriptor_sums))


def build_point_map(capture, work_directory):
    database_path, pairs_path = work_directory / "features.db", work_directory / "pairs.txt"
    reconstruction = pycolmap.Reconstruction(capture / "sparse")
    images = list(reconstruction.images.values())
    create_database(database_path, reconstruction)
    pycolmap.extract_features(database_path, capture / "images", sorted(image.name for image in images))
    pairs_path.write_text("".join(f"{first} {second}\n" for first, second in select_image_pairs(images)))
    pairing_options = pycolmap.ImportedPairingOptions(match_list_path=pairs_path)
    pycolmap.match_image_pairs(database_path, pairing_options=pairing_options)
    reconstruction = pycolmap.triangulate_points(reconstruction, database_path, capture / "images", work_directory)
    return compute_point_map(reconstruction, database_path)


def convert_camera(camera):
    if camera.model == "equidistant":
        raise SystemExit("the baseline does not support the equidistant model; rectify the images")
    parameters = [camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5]  # COLMAP's first pixel center is at 0.5.
    coefficients = np.pad(camera.distortion, (0, 8))[:8]
    model, coefficient_count = ("FULL_OPENCV", 8) if coefficients[4:].any() else ("OPENCV", 4)
    parameters.extend(coefficients[:coefficient_count])
    return pycolmap.Camera(model=model, width=camera.width, height=camera.height, params=parameters)


def match_points(descriptors, point_map):
    """Return the indices of the `descriptors` that pass the ratio test, and those of their nearest points."""
    cosines = descriptors @ point_map.descriptors.T
    nearest = np.arange(len(cosines)), cosines.argmax(axis=1)
    # For unit vectors, the squared distance is proportional to 1 - cosine.
    nearest_squared_distances = 1 - cosines[nearest]
    cosines[nearest] = -np.inf
    second_squared_distances = 1 - cosines.max(axis=1)
    match_mask = nearest_squared_distances < MAX_DISTANCE_RATIO**2 * second_squared_distances
    return tuple(indices[match_mask] for indices in nearest)


def estimate_pose(point_map, extractor, image, camera):
    """Return map_from_camera for a grey `image`, or None if it has fewer than MIN_INLIER_COUNT inliers."""
    keypoints, descriptors = extractor.extract_from_uint8_array(image)
    keypoint_indices, point_indices = match_points(normalize_descriptors(descriptors.data), point_map)
    pixels = pycolmap.keypoints_to_matrix(keypoints)[keypoint_indices, :2]
    points = point_map.positions[point_indices]
    solution = pycolmap.estimate_and_refine_absolute_pose(pixels, points, convert_camera(camera))
    if solution is None or solution["num_inliers"] < MIN_INLIER_COUNT:
        return None
    map_from_camera = solution["cam_from_world"].inverse()
    return make_pose(map_from_camera.rotation.matrix(), map_from_camera.translation)


def main():
    args = parse_peer_arguments(__doc__)
    pycolmap.logging.minloglevel = pycolmap.logging.ERROR
    with TemporaryDirectory() as work_directory:
        start_time = time.perf_counter()
        point_map = build_point_map(args.capture, Path(work_directory))
        mapping_seconds = time.perf_counter() - start_time
    locate = partial(estimate_pose, point_map, pycolmap.FeatureExtractor.create())
    metrics = [evaluate_queries(locate, directory, args.max_queries) for directory in args.queries]
    print(json.dumps({"mapping_seconds": mapping_seconds, "points": len(point_map.positions), "metrics": metrics}))


if __name__ == "__main__":
    main()
