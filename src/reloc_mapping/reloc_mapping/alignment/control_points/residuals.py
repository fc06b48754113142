"""Describing each control point's residual, and the likely cause of an outlier."""

import numpy as np

from reloc_core.poses import Array, Similarity
from reloc_mapping.alignment.control_points.triangulation import MAX_ERROR_PIXELS, TriangulatedPoint


def describe_point(point: TriangulatedPoint, target: Array, new_from_map: Similarity, is_inlier: bool) -> str:
    """`target` is the point's given position in the new frame."""
    name, mark_count = point.control_point.name, len(point.frames)
    target_errors = point.rays.compute_errors(new_from_map.compute_inverse().transform_points(target))
    # The fit's own error adds to a mark's.
    target_mask = target_errors < 2 * MAX_ERROR_PIXELS
    wrong_marks = _describe_wrong_marks(point, target_errors, ~target_mask)
    if point.position is None:
        wrong_marks = wrong_marks if target_mask.any() or not mark_count else "no mark fits its coordinates"
        return f"{name}: skipped, as it {point.failure}" + (f"; {wrong_marks}" if wrong_marks else "")
    residual, errors = new_from_map.transform_points(point.position) - target, point.rays.compute_errors(point.position)
    text = (
        f"{name}: {np.linalg.norm(residual):.3f} m (x {residual[0]:+.3f}, y {residual[1]:+.3f}, z {residual[2]:+.3f})"
    )
    if is_inlier:
        text += f" from {point.inlier_mask.sum()} marks"
        return (
            text if point.inlier_mask.all() else f"{text}; {_describe_wrong_marks(point, errors, ~point.inlier_mask)}"
        )
    if point.inlier_mask.sum() > 2:
        return f"{text}; outlier: its {point.inlier_mask.sum()} marks agree, so check its coordinates"
    # Two marks also agree if one is wrong along the other's epipolar line.
    if wrong_marks and target_mask.any():
        return f"{text}; outlier: {wrong_marks}"
    return f"{text}; outlier: check its coordinates and its {mark_count} marks"


def _describe_wrong_marks(point: TriangulatedPoint, errors: Array, wrong_mask: Array) -> str:
    """`errors` are in the pixels of keyframes, and the text is in those of the original images."""
    return ", ".join(
        f"wrong mark in {frame.mark.image_name} "
        f"({error * frame.source.camera.focal_length / frame.source.keyframe_focal_length:.0f} px off)"
        for frame, error, is_wrong in zip(point.frames, errors, wrong_mask)
        if is_wrong
    )
