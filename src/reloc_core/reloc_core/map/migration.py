"""Migration of the arrays of formats 1 and 2 to format 3. Format 1 is format 2 without a gallery."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from reloc_core.map.records import JSON
from reloc_core.poses import Array

RENAMED_ARRAYS = {
    "network": "regressor.network",
    "local_poses": "map.frame_poses",
    "vertical_datum": "map.vertical_datum",
    "keyframes.jpeg_starts": "keyframes.jpeg_offsets",
    "landmarks.keyframe": "landmarks.keyframe_indices",
    "twins.keyframe": "aliases.keyframe_indices",
    "twins.moves": "aliases.transforms",
    "features.starts": "features.offsets",
    "features.codes": "features.descriptors",
    "features.axes": "features.projection",
    "features.words": "features.centroids",
    "features.summaries": "features.global_descriptors",
    "gallery.words": "gallery.word_histograms",
    "gallery.colours": "gallery.color_histograms",
}
# The records of the JSON object "facts", and their keys.
RENAMED_RECORDS = {
    "camera": "map.camera",
    "network_camera": "regressor.camera",
    "refinement_calibration": "map.uncertainty_model",
    "regressor_calibration": "regressor.uncertainty_model",
    "retrieval_calibration": "gallery.uncertainty_model",
}
RENAMED_RECORD_KEYS = {
    "doubt": "inlier_ratio_exponent",
    "least_support": "min_inlier_ratio",
    "largest_sigma": "max_sigma",
    "mirror_support": "mirror_inlier_ratio",
}


def migrate_arrays(old_arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The result has every layer but `observations`, which the old formats did not keep."""
    arrays = {
        RENAMED_ARRAYS.get(key, f"map.{key}" if key.startswith(("map_from_local.", "alignment.")) else key): array
        for key, array in old_arrays.items()
    }
    metadata = JSON.decode(arrays.pop("facts"))
    arrays |= {f"map.{key}": JSON.encode(metadata.pop(key)) for key in ("frame_names", "frame_stamps", "info")}
    arrays["map.metric"] = np.array(metadata.pop("metric"))
    arrays["regressor.is_direct"] = np.array(metadata.pop("direct", False))
    if (datum := metadata.pop("datum")) is not None:
        has_altitude = str(arrays.get("map.vertical_datum")) != "unknown"
        arrays["map.datum"] = np.array(datum if has_altitude else [*datum[:2], np.nan])
    if "gallery.poses" in arrays:
        arrays |= migrate_record("gallery.camera", metadata["network_camera"])
    for name, record in metadata.items():
        arrays |= migrate_record(RENAMED_RECORDS[name], record)

    # There is one capture and one submap. The feature views are the keyframes, then the rendered views.
    frame_poses, keyframe_poses = arrays["map.frame_poses"], arrays["keyframes.poses"]
    view_indices = np.arange(len(arrays["features.global_descriptors"]))
    return arrays | {
        "map.frame_capture_indices": np.zeros(len(frame_poses), int),
        "keyframes.ids": KDTree(frame_poses.reshape(-1, 16)).query(keyframe_poses.reshape(-1, 16))[1],
        "keyframes.capture_indices": np.zeros(len(keyframe_poses), int),
        "keyframes.submap_indices": np.zeros(len(keyframe_poses), int),
        "features.keyframe_indices": np.where(view_indices < len(keyframe_poses), view_indices, -1),
    }


def migrate_record(prefix: str, record: dict[str, object]) -> dict[str, Array]:
    return {
        f"{prefix}.{RENAMED_RECORD_KEYS.get(key, key)}": np.array(value)
        for key, value in record.items()
        if value is not None
    }
