"""Validation of a map's values, beyond the schema's types and shapes. A checksum proves only that they are as written.

Each function raises ValueError for an invalid value; a mistyped one may also raise KeyError or TypeError.
"""

import io
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from PIL import Image

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.geodesy import VERTICAL_DATUMS
from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.map.keyframe_covariances import KeyframeCovariances
from reloc_core.map.layers import (
    AliasTransforms,
    FeatureDatabase,
    Gallery,
    Keyframes,
    Landmarks,
    Observations,
    RegressorLayer,
)
from reloc_core.map.records import MAX_MAGNITUDE, require_valid
from reloc_core.map.site_layers import SIGNATURE_BITS, InvertedFile, SubmapAliases, SubmapClassifier, SubmapTable
from reloc_core.map.terrain_layers import MAX_TERRAIN_SIDE_CELLS, HorizonGrid, Terrain
from reloc_core.poses import Array

MAX_IMAGE_PIXELS = 50 * 10**6  # of a keyframe or the network's input
MAX_SITE_VIEW_COUNT = 10**7


def validate_header(header: dict[str, Any], is_terrain: bool = False) -> None:
    require_valid((is_terrain or len(header["local_poses"])) and _are_rigid(header["local_poses"]), "map.frame_poses")
    require_valid(not is_terrain or np.isfinite(header["datum"]).all(), "datum")
    map_from_local = header["map_from_local"]
    require_valid(map_from_local.scale > 1 / MAX_MAGNITUDE and _are_rigid(map_from_local.rotation), "map_from_local")
    for name, types in (("frame_names", (str,)), ("frame_stamps", (int, float, type(None)))):
        values = header[name]
        require_valid(isinstance(values, list) and len(values) == len(header["local_poses"]), name)
        require_valid(all(isinstance(value, types) for value in values), name)
    frame_ids = header.get("frame_ids", np.zeros(1))
    require_valid(np.all(frame_ids >= 0) and np.all(frame_ids[:-1] < frame_ids[1:]), "map.frame_ids")
    require_valid(min(header["camera"].binning) >= 1, "binning")
    validate_uncertainty_model(header["uncertainty_model"], 2)
    if datum := header.get("datum"):
        require_valid(abs(datum[0]) <= 90 and np.isfinite(datum[1]), "datum")
    require_valid(header.get("vertical_datum", "ellipsoid") in VERTICAL_DATUMS, "vertical_datum")
    if alignment := header.get("alignment"):
        require_valid(_are_covariances(alignment.covariance), "alignment.covariance")
    require_valid(isinstance(header["info"], dict), "info")
    for key, record in header["info"].get("added_captures", {}).items():
        require_valid(int(key) > 0 and isinstance(record, dict), "info.added_captures")
    for metrics in header["info"].get("held_out", {}).values():
        optional_values = [metrics[name] for name in ("median_error", "median_degrees", "inside_95_ellipsoid")]
        values = [metrics["queries"], metrics["answered"], *(value for value in optional_values if value is not None)]
        require_valid(all(abs(value) < MAX_MAGNITUDE for value in values), "info.held_out")


def validate_layer(layer: object, layers: Mapping[str, Any]) -> None:
    """`layers` has the other layers, into which `layer` holds indices."""
    match layer:
        case Keyframes():
            _validate_keyframes(layer)
        case KeyframeCovariances(covariances=covariances):
            is_complete = len(covariances) == len(layers["keyframes"])
            require_valid(is_complete and _are_covariances(covariances), "keyframe_covariances")
        case Landmarks(keyframe_indices=indices):
            is_sorted = np.all(indices[:-1] <= indices[1:])
            is_complete = np.array_equal(np.unique(indices), np.arange(len(layers["keyframes"])))
            require_valid(is_sorted and is_complete, "landmarks.keyframe_indices")
        case Observations():
            require_valid(_are_indices(layer.keyframe_indices, layers["keyframes"]), "observations.keyframe_indices")
            require_valid(_are_indices(layer.landmark_indices, layers["landmarks"]), "observations.landmark_indices")
        case AliasTransforms():
            require_valid(_are_indices(layer.keyframe_indices, layers["keyframes"]), "aliases.keyframe_indices")
            require_valid(_are_rigid(layer.transforms), "aliases.transforms")
        case FeatureDatabase(keyframe_indices=indices):
            require_valid(_are_indices(indices[indices != -1], layers["keyframes"]), "features.keyframe_indices")
            require_valid(_are_offsets(layer.offsets, len(indices), len(layer.points)), "features.offsets")
            require_valid(layer.global_descriptors.shape[1] == layer.centroids.size > 0, "features.global_descriptors")
        case RegressorLayer():
            _validate_input_camera(layer.camera)
            validate_uncertainty_model(layer.uncertainty_model, 3)
        case Gallery():
            require_valid(layer.word_histograms.size and _are_rigid(layer.poses), "gallery.poses")
            _validate_input_camera(layer.camera)
            validate_uncertainty_model(layer.uncertainty_model, 3)
        case SubmapTable(keyframe_offsets=offsets):
            require_valid(_are_offsets(offsets, len(layer), offsets[-1]), "submap_table.keyframe_offsets")
            require_valid(np.all(layer.depths > 0) and len(layer.volume_points), "submap_table")
            for indices in (layer.frame_submap_indices, layer.volume_submap_indices):
                require_valid(_are_indices(indices, layer), "submap_table")
        case Terrain(heights=heights):
            is_sized = min(heights.shape) >= 2 and max(heights.shape) <= MAX_TERRAIN_SIDE_CELLS
            require_valid(is_sized and heights.dtype == np.float32 and np.isfinite(heights).any(), "terrain.heights")
            require_valid(0.01 <= layer.cell_size <= 1e4 and layer.height_offset_sigma >= 0, "terrain.cell_size")
        case HorizonGrid():
            require_valid(layer.spacing > 0 and len(layer.positions) and layer.elevations.shape[1] >= 90, "horizons")
        case SubmapClassifier():
            require_valid(layer.weights.shape[1] == len(layers["submap_table"]), "submap_classifier.weights")
        case InvertedFile():
            _validate_inverted_file(layer, len(layers["submap_table"]))
        case SubmapAliases():
            table = layers["submap_table"]
            has_valid_keyframes = _are_indices(layer.keyframe_indices, range(table.keyframe_offsets[-1]))
            require_valid(has_valid_keyframes and _are_indices(layer.submap_indices, table), "submap_aliases")
            require_valid(_are_rigid(layer.transforms), "submap_aliases.transforms")


def _validate_inverted_file(layer: InvertedFile, submap_count: int) -> None:
    offsets, view_count = layer.view_offsets, layer.view_offsets[-1]
    require_valid(layer.vocabulary.shape[1] >= SIGNATURE_BITS, "inverted_file.vocabulary")
    require_valid(layer.signatures.dtype == np.uint32, "inverted_file.signatures")
    has_valid_words = _are_offsets(layer.word_offsets, len(layer.vocabulary), len(layer.signatures))
    require_valid(has_valid_words and layer.word_offsets.dtype.kind == "i", "inverted_file.word_offsets")
    has_valid_views = _are_offsets(offsets, submap_count, view_count) and np.all(np.diff(offsets) > 0)
    require_valid(has_valid_views and view_count <= MAX_SITE_VIEW_COUNT, "inverted_file.view_offsets")
    require_valid(_are_indices(layer.view_indices, range(view_count)), "inverted_file.view_indices")


def _are_indices(indices: Array, target: Sized) -> bool:
    return bool(np.all((indices >= 0) & (indices < len(target))))


def _are_offsets(offsets: Array, row_count: int, item_count: int) -> bool:
    values = offsets.tolist()
    return len(values) == row_count + 1 > 1 and values == sorted(values) and (values[0], values[-1]) == (0, item_count)


def _are_covariances(matrices: Array) -> bool:
    return bool(np.linalg.eigvalsh(matrices).min() >= -1e-9 * np.abs(matrices).max())


def _are_rigid(transforms: Array) -> bool:
    rotations = transforms[..., :3, :3].astype(float)
    return np.allclose(rotations @ rotations.mT, np.eye(3), atol=0.05) and bool(np.all(np.linalg.det(rotations) > 0))


def _validate_input_camera(camera: Camera) -> None:
    has_integer_size = all(isinstance(side, int) for side in camera.size)
    require_valid(has_integer_size and camera.width * camera.height <= MAX_IMAGE_PIXELS, "camera")


def validate_uncertainty_model(model: UncertaintyModel, term_count: int) -> None:
    thresholds = model.inlier_ratio_exponent, model.min_inlier_ratio, model.max_sigma, model.mirror_inlier_ratio
    has_valid_weights = len(model.weights) == term_count and min(model.weights) >= 0 and max(model.weights) > 0
    require_valid(
        has_valid_weights
        and min(*thresholds, model.intrinsics_variance_factor - 1) >= 0
        and model.inlier_ratio_exponent <= 10,
        "uncertainty_model",
    )


def _validate_keyframes(keyframes: Keyframes) -> None:
    cameras = keyframes.cameras
    require_valid(_are_offsets(keyframes.jpeg_offsets, len(keyframes), len(keyframes.jpegs)), "keyframes.jpeg_offsets")
    require_valid(_are_rigid(keyframes.poses), "keyframes.poses")
    max_pixel_count = cameras[:, :2].max(axis=0).prod()
    require_valid(np.all(cameras[:, :4] >= 1) and max_pixel_count <= MAX_IMAGE_PIXELS, "keyframes.cameras")
    for jpeg, camera in zip(np.split(keyframes.jpegs, keyframes.jpeg_offsets[1:-1]), cameras):
        with Image.open(io.BytesIO(jpeg.tobytes()), formats=["JPEG"]) as header:
            require_valid(header.size == tuple(camera[:2]), "keyframes.jpegs")
