"""Georeferencing a reconstruction in the east-north-up frame of its photos' GPS tags."""

from contextlib import suppress
from dataclasses import replace
from statistics import mode

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.geodesy import Datum, geodetic_to_enu
from reloc_core.map.alignment_uncertainty import SFM_FOCAL_SIGMA, AlignmentUncertainty
from reloc_core.poses import Array, estimate_up, normalize_vectors
from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.capture.sfm.exif import PhotoTags
from reloc_mapping.capture.sfm.reconstruction import UNKNOWN_SCALE_NOTE
from reloc_mapping.fitting.covariance import estimate_covariance
from reloc_mapping.fitting.georeferencing import UpPrior, fit_gps_positions
from reloc_mapping.fitting.vertical import estimate_vertical

MIN_SPREAD_METRES = 3.0  # horizontal RMS distance from the tags' centre
MAX_RESIDUAL_RATIO = 0.2  # of that spread
GIMBAL_SIGMA, UPRIGHT_SIGMA = np.radians(1), np.radians(10)  # of the mean up direction
# A tag is stale if it is further from the median tag than this distance, and this multiple of the median distance.
MIN_STALE_DISTANCE_METRES, MIN_STALE_DISTANCE_RATIO = 100.0, 20.0


def compute_enu_positions(tags: dict[str, PhotoTags]) -> tuple[dict[str, Array], Datum | None]:
    """Metres east, north and up of the datum, for each photo whose tag has an altitude and is not stale."""
    geodetic = {name: tag for name, tag in _select_tags(tags)[0].items() if np.isfinite(tag[2])}
    if not geodetic:
        return {}, None
    datum = next(iter(geodetic.values()))
    return dict(zip(geodetic, geodetic_to_enu([*geodetic.values()], datum))), datum


def georeference_capture(capture: Capture, tags: dict[str, PhotoTags]) -> Capture:
    """Transform `capture` to east-north-up about the first inlier tag, unless the tags are few or fit poorly."""
    geodetic_by_name, vertical_datum = _select_tags(tags)
    tagged_frames = [frame for frame in capture.frames if frame.name in geodetic_by_name]
    if len(tagged_frames) < 3:
        return capture
    geodetic = np.array([geodetic_by_name[frame.name] for frame in tagged_frames])
    poses, has_altitude = np.array([frame.map_from_camera for frame in tagged_frames]), np.isfinite(geodetic[:, 2])
    positions = poses[:, :3, 3]
    up = _make_up_prior(poses, [tags[frame.name].pitch for frame in tagged_frames], bool(has_altitude.all()))
    inlier_mask = np.ones(len(tagged_frames), bool)
    for _ in range(2):  # the first fit shows which tags are inliers
        datum = tuple(geodetic[np.argmax(inlier_mask * (1 + has_altitude))].tolist())
        targets = _convert_to_enu(geodetic, datum)
        similarity, inlier_mask = fit_gps_positions(positions, targets, up)
    points, targets = similarity.transform_points(positions[inlier_mask]), targets[inlier_mask]
    residual = float(np.sqrt(np.nansum((targets - points) ** 2) / len(points)))
    spread = float(np.linalg.norm(targets[:, :2].std(0)))
    if len(points) < 3 or not (spread >= MIN_SPREAD_METRES and residual <= MAX_RESIDUAL_RATIO * spread):
        note = f"ignored the GPS tags: they spread over {spread:.1f} m, with an RMS residual of {residual:.1f} m"
        return replace(capture, notes=(*capture.notes, note))

    notes = [note for note in capture.notes if note != UNKNOWN_SCALE_NOTE]
    inlier_names = {frame.name for frame, is_inlier in zip(tagged_frames, inlier_mask) if is_inlier}
    if names := [
        frame.name
        for frame in capture.frames
        if frame.name not in inlier_names and tags.get(frame.name, PhotoTags()).geodetic
    ]:
        notes.append(
            f"ignored the GPS tags of {len(names)} photos ({format_name_list(names)}) that do not fit the rest"
        )
    notes.append(f"aligned the map to east-north-up by {len(points)} GPS tags, which it fits to {residual:.2f} m")
    covariance = estimate_covariance(points, targets - points, up.rotation_information)
    return replace(
        capture,
        frames=[frame.apply_transform(similarity) for frame in capture.frames],
        metric=True,
        datum=datum,
        notes=tuple(notes),
        vertical_datum=vertical_datum if np.isfinite(datum[2]) else "unknown",
        alignment=AlignmentUncertainty(
            points.mean(0),
            covariance,
            f"{len(points)} GPS tags",
            residual,
            is_georeference=True,
            focal_sigma=SFM_FOCAL_SIGMA,
        ),
    )


def _select_tags(tags: dict[str, PhotoTags]) -> tuple[dict[str, Datum], str]:
    """The tags that are not stale, and the vertical datum of most. An altitude above another one becomes NaN."""
    geodetic_by_name = {name: tag.geodetic for name, tag in tags.items() if tag.geodetic}
    if not geodetic_by_name:
        return {}, "unknown"
    horizontal_geodetic = np.array([*geodetic_by_name.values()]) * (1, 1, np.nan)
    positions = geodetic_to_enu(np.nan_to_num(horizontal_geodetic), horizontal_geodetic[0])
    unique_positions = np.unique(positions, axis=0)  # a receiver with no fix repeats its last position
    center = np.median(unique_positions, axis=0)
    max_distance = max(
        MIN_STALE_DISTANCE_RATIO * np.median(np.linalg.norm(unique_positions - center, axis=1)),
        MIN_STALE_DISTANCE_METRES,
    )
    distances = np.linalg.norm(positions - center, axis=1)
    geodetic_by_name = {
        name: tag for (name, tag), distance in zip(geodetic_by_name.items(), distances) if distance <= max_distance
    }
    vertical_datum = mode(
        [tags[name].vertical_datum for name, tag in geodetic_by_name.items() if np.isfinite(tag[2])] or ["unknown"]
    )
    return {
        name: (latitude, longitude, altitude if tags[name].vertical_datum == vertical_datum else np.nan)
        for name, (latitude, longitude, altitude) in geodetic_by_name.items()
    }, vertical_datum


def _convert_to_enu(geodetic: Array, datum: Datum) -> Array:
    """Up is NaN where the altitude is."""
    positions = geodetic_to_enu(np.nan_to_num(geodetic, nan=np.nan_to_num(datum[2])), datum)
    positions[np.isnan(geodetic[:, 2]), 2] = np.nan
    return positions


def _make_up_prior(poses: Array, pitches: list[float | None], has_altitudes: bool) -> UpPrior:
    """From the photos with a gimbal pitch, or else from all poses. Only without altitudes must it be precise."""
    angles = np.radians(np.array(pitches, float))[:, None]  # NaN where there is no tag
    if np.isfinite(angles).any():
        up = np.nanmean(np.sin(angles) * poses[:, :3, 2] - np.cos(angles) * poses[:, :3, 1], axis=0)
        return UpPrior(normalize_vectors(up), _inflate_sigma(GIMBAL_SIGMA, up))
    if not has_altitudes:
        with suppress(RelocError):
            vertical = estimate_vertical(poses)
            return UpPrior(vertical.up, np.radians(vertical.sigma_degrees))
    return UpPrior(estimate_up(poses), _inflate_sigma(UPRIGHT_SIGMA, poses[:, :3, 1].mean(0)))


def _inflate_sigma(sigma: float, mean_direction: Array) -> float:
    """The mean of unit vectors is shorter the more they disagree."""
    return sigma / max(float(np.linalg.norm(mean_direction)), 1e-6)
