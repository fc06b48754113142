"""The evidence of a rig's cameras at one pose: one camera's veto, and the sum of several weak views."""

from dataclasses import replace

import numpy as np

from reloc_core.poses import compute_angle
from reloc_core.rig.measurement import Measurement
from reloc_core.verification.candidates import Candidate
from reloc_core.verification.verifier import is_acceptable

MIN_VETO_CONTRADICTION = 0.05  # an occluder's edges contradict less


def is_veto(candidate: Candidate) -> bool:
    """Whether a camera's contradiction refuses the rig's pose, whatever the others see."""
    return candidate.evidence.contradiction > MIN_VETO_CONTRADICTION and not is_acceptable(candidate)


def pool_candidates(measurements: list[Measurement]) -> Candidate:
    """One candidate with the evidence of all. Chance support adds up too, so n views count as the root of n.

    A view counts only as far as it looks in another direction than the stronger ones.
    """
    measurements = sorted(measurements, key=lambda each: -each.rank)
    candidates = [each.candidate for each in measurements]
    weights = np.array([compute_novelty(each, measurements[:index]) for index, each in enumerate(measurements)])
    terms = [
        (each.score, each.evidence.support, each.evidence.precise_support, each.evidence.contradiction)
        for each in candidates
    ]
    score, support, precise_support, contradiction = (weights @ terms / np.sqrt(weights.sum())).tolist()
    states = np.concatenate([each.evidence.states for each, weight in zip(candidates, weights) if weight > 0.5])
    evidence = replace(
        candidates[0].evidence,
        support=support,
        contradiction=contradiction,
        precision=precise_support / support,
        states=states,
    )
    return replace(candidates[0], evidence=evidence, score=score, min_score=max(each.min_score for each in candidates))


def compute_novelty(measurement: Measurement, others: list[Measurement]) -> float:
    """About the fraction of the camera's field of view that none of `others` covers."""
    camera = measurement.candidate.camera
    field_degrees = np.degrees(2 * np.arctan(max(camera.size) / camera.focal_length / 2))
    angles = [compute_angle(measurement.optical_axis, other.optical_axis) for other in others]
    return float(min([field_degrees, *angles]) / field_degrees)
