"""Scaling a map by printed ArUco or AprilTag markers of known size that its keyframes show."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.map.container import Map
from reloc_core.poses import Array, normalize_vectors
from reloc_mapping.alignment.frames import format_frame_name, list_keyframes
from reloc_mapping.alignment.markers.detection import MarkerCode, MarkerDetector
from reloc_mapping.alignment.markers.measurement import MarkerSize, measure_marker
from reloc_mapping.alignment.result import MapAlignment, get_focal_sigma
from reloc_mapping.alignment.scaling import MAP_SIGMA_RATIO, make_scaling
from reloc_mapping.capture.file_discovery import format_name_list
from reloc_mapping.fitting.rays import Rays

PRINT_SIGMA_METERS = 0.0003  # of the side, measured with a ruler
FOCAL_ERROR_RATIO = 0.5  # the part of a focal length's error that reaches the size; 0 if the marker faces the camera
MAX_SIGMA = 0.01  # of the measured side
MAX_DEVIATION_SIGMAS = 4.0  # of one marker's side from the mean of all
CAPTURE_HINT = "capture it from 3 or more directions, at least 30 px wide"


@dataclass(frozen=True)
class Marker:
    code: MarkerCode
    frame_name: str  # of the first keyframe that shows it
    corner_rays: list[Rays]  # for each corner, a ray for each detection

    def __str__(self) -> str:
        return f"{self.code} (in {self.frame_name})"


def find_markers(map: Map, marker_ids: Collection[int] = ()) -> list[Marker]:
    """The markers in the map's keyframes, or those with `marker_ids`."""
    detector, views = MarkerDetector(marker_ids), defaultdict[MarkerCode, list[tuple[int, Array, Array, float]]](list)
    for frame_index, pose, keyframes, index in list_keyframes(map):
        camera = keyframes.get_camera(index)
        for detection in detector.detect_markers(keyframes.decode_image(index)):
            directions = normalize_vectors(camera.unproject_pixels(detection.corners)) @ pose[:3, :3].T
            views[detection.code].append((frame_index, pose[:3, 3], directions, camera.focal_length))
    markers = []
    for code in sorted(views):
        frame_indices, origins, directions, focal_lengths = (np.array(column) for column in zip(*views[code]))
        corner_rays = [Rays(origins, directions[:, corner], focal_lengths) for corner in range(4)]
        markers.append(Marker(code, format_frame_name(map, frame_indices[0]), corner_rays))
    return markers


def scale_by_markers(map: Map, markers: list[Marker], side_meters: float) -> MapAlignment:
    """Every one of `markers` is taken to have a black square of `side_meters`."""
    sizes, failures = _measure_markers(markers)
    log_sides, sigmas = np.log([size.side for size in sizes.values()]), np.array([s.sigma for s in sizes.values()])
    marker_sigmas = np.hypot(sigmas, MAP_SIGMA_RATIO)  # the map's scale varies between the markers
    deviations = log_sides - (mean := np.average(log_sides, weights=marker_sigmas**-2))
    names = [*sizes]
    if np.any(np.abs(deviations) > MAX_DEVIATION_SIGMAS * marker_sigmas):
        raise RelocError(
            f"the markers differ in size: {names[log_sides.argmax()]} is {np.exp(np.ptp(log_sides)):.3g} times as wide "
            f"as {names[log_sides.argmin()]}; name those that you measured with --marker-id. "
            "If they have one size, the map is distorted"
        )
    if (sigma := np.sum(sigmas**-2) ** -0.5) > MAX_SIGMA:
        size = sizes[name := names[sigmas.argmin()]]
        raise RelocError(
            f"{name} gives the scale only to {sigma:.1%}, and the limit is {MAX_SIGMA:.0%}: it is "
            f"{size.side_pixels:.0f} px wide in {size.view_count} keyframes; {CAPTURE_HINT}"
        )
    # The markers share their keyframes' errors and their printer's, so more of them are not taken to lower the sigma.
    errors = [sigmas.min(), max(MAP_SIGMA_RATIO, deviations.std()), PRINT_SIGMA_METERS / side_meters]
    variance = float(np.sum(np.square([*errors, FOCAL_ERROR_RATIO * get_focal_sigma(map)])))
    scale = side_meters / float(np.exp(mean))
    details = [
        f"{name}: {size.side * scale:.4f} m ± {size.sigma:.1%}; {size.side_pixels:.0f} px wide in {size.view_count} "
        f"keyframes; {size.residual_pixels:.2f} px RMS"
        for name, size in sizes.items()
    ]
    residual_pixels = np.sqrt(np.mean([size.residual_pixels**2 for size in sizes.values()]))
    source = "a marker" if len(sizes) == 1 else f"{len(sizes)} markers"
    alignment = make_scaling(map, scale, variance, source, f"{residual_pixels:.2f} px RMS at the corners of {source}")
    return replace(alignment, details=(*details, *(f"{failure}; skipped" for failure in failures)))


def _measure_markers(markers: list[Marker]) -> tuple[dict[str, MarkerSize], list[str]]:
    """Return the sizes by the markers' names, and why the others have none."""
    if not markers:
        raise RelocError(f"no keyframe shows such an ArUco or AprilTag marker with its white margin; {CAPTURE_HINT}")
    sizes, failures = {}, []
    for marker in markers:
        try:
            sizes[str(marker)] = measure_marker(marker.corner_rays)
        except RelocError as error:
            failures.append(f"{marker} {error}")
    if not sizes:
        raise RelocError(f"{format_name_list(failures)}; fix one copy to a flat surface, and {CAPTURE_HINT}")
    if len(failures) >= len(sizes):  # the user may have measured one of those, and the others may have another size
        raise RelocError(
            f"{format_name_list(failures)}; if the size is that of {format_name_list(sizes)}, give its --marker-id"
        )
    return sizes, failures
