"""What a map holds, as plain values: its counts, captures, frames and cameras."""

import json
from typing import Any

import numpy as np

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.geodesy import describe_geodetic_pose
from reloc_core.map.container import Map
from reloc_core.poses import Array, pose_to_quaternion

MAX_POINT_COUNT = 10**6
CAMERA_FIELDS = ("width", "height", "fx", "fy", "cx", "cy", "skew", "model", "distortion")


def summarize_map(map: Map) -> dict[str, Any]:
    """A keyframe that is in several submaps counts once."""
    keyframe_mask = np.isin(map.frame_ids, np.concatenate([part.keyframes.ids for part in map.parts]))
    return {
        "metric": bool(map.metric),
        "extent": np.ptp(np.percentile(map.sample_points(MAX_POINT_COUNT), [1, 99], axis=0), axis=0).tolist(),
        "frame_count": len(map.frame_ids),
        "keyframe_count": int(keyframe_mask.sum()),
        "landmark_count": map.landmark_count,
        "submap_count": len(map.submaps),
        "layers": sorted({*map.layers, *map.parts[0].layers}),
        "build": {name: value for name, value in map.info.items() if name not in ("held_out", "added_captures")},
        "captures": [
            {
                "index": index,
                "name": name,
                "frame_id_ranges": find_ranges(map.frame_ids[mask]),
                "frame_count": int(mask.sum()),
                "keyframe_count": int(keyframe_mask[mask].sum()),
            }
            for index, name in map.capture_names.items()
            for mask in [map.frame_capture_indices == index]
        ],
    }


def find_ranges(ids: Array) -> list[list[int]]:
    """The first and last of each run of consecutive `ids`."""
    return [run[[0, -1]].tolist() for run in np.split(ids, np.flatnonzero(np.diff(ids) > 1) + 1)]


def format_map_json(map: Map) -> str:
    cameras_by_frame_id = {
        frame_id: part.keyframes.get_camera(index)
        for part in map.parts
        for index, frame_id in enumerate(part.keyframes.ids.tolist())
    }
    camera_indices = {camera: index for index, camera in enumerate(dict.fromkeys(cameras_by_frame_id.values()))}
    columns = map.frame_ids.tolist(), map.frame_names, map.frame_stamps, map.frame_capture_indices.tolist()
    frames = [
        {
            "id": frame_id,
            "name": name,
            "stamp": stamp,
            "capture": capture_index,
            "is_keyframe": frame_id in cameras_by_frame_id,
            "camera": camera_indices[cameras_by_frame_id[frame_id]] if frame_id in cameras_by_frame_id else None,
            "position": pose[:3, 3].tolist(),
            "orientation": pose_to_quaternion(pose).tolist(),
            **(describe_geodetic_pose(pose, map.datum) if map.datum else {}),
        }
        for frame_id, name, stamp, capture_index, pose in zip(*columns, map.frame_poses)
    ]
    document = summarize_map(map) | {
        "datum": describe_datum(map),
        "alignment": map.alignment and map.alignment.source,
        "held_out": {
            method: summarize_accuracy(metrics, map) for method, metrics in map.info.get("held_out", {}).items()
        },
        "camera": describe_camera(map.camera),
        "cameras": [describe_camera(camera) for camera in camera_indices],
        "frames": frames,
    }
    # JSON has no NaN or Infinity, so they become null.
    return json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None))


def describe_datum(map: Map) -> dict[str, Any] | None:
    keys = "latitude", "longitude", "altitude", "vertical_datum"
    return dict(zip(keys, (*map.datum, map.vertical_datum))) if map.datum else None


def summarize_accuracy(metrics: dict[str, Any], map: Map) -> dict[str, Any]:
    """The stored error is in the local frame's units."""
    values = {name: metrics[name] for name in ("queries", "answered", "median_degrees", "inside_95_ellipsoid")}
    return values | {"median_error": metrics["median_error"] and metrics["median_error"] * map.map_from_local.scale}


def describe_camera(camera: Camera) -> dict[str, Any]:
    return {name: getattr(camera, name) for name in CAMERA_FIELDS}
