"""The explanations of a build's worst held-out frames, for its report."""

from functools import partial

import numpy as np

from reloc_core.map.container import Map
from reloc_mapping.cache import Cache
from reloc_mapping.capture import Capture
from reloc_mapping.capture.frame import Frame
from reloc_mapping.evaluation.explanation.drawing import render_explanation
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_mapping.evaluation.queries import QueryImage
from reloc_mapping.evaluation.query_locator import LocatedQuery
from reloc_mapping.evaluation.report.worst_frames import WorstFrameImages, compute_sample_error, select_worst_indices
from reloc_mapping.stages.cascade_calibration import leave_out_neighbors
from reloc_mapping.stages.preprocessing import convert_to_pinhole


def explain_worst_frames(capture: Capture, cache: Cache, map: Map, samples: list[EvaluationSample]) -> WorstFrameImages:
    """`map` and `samples` are the result of `build_map`."""
    worst_images = WorstFrameImages()
    for index in select_worst_indices(np.array([compute_sample_error(sample)[0] for sample in samples])):
        sample = samples[index]
        frame_index = map.frame_names.index(sample.name)
        part = map.get_submap(map.submap_table.frame_submap_indices[frame_index]) if map.submaps else map
        worst_images.add_sample(
            sample, partial(render_held_out_frame, capture.frames[frame_index], cache, part, sample)
        )
    return worst_images


def render_held_out_frame(frame: Frame, cache: Cache, map: Map, sample: EvaluationSample) -> bytes:
    """The sample's evidence refers to the preprocessed frame, and to the map without the neighboring keyframes."""
    frame = convert_to_pinhole(frame.apply_transform(map.map_from_local.compute_inverse()), cache)
    query = QueryImage(frame.name, frame.image_path.parent, frame.read_image())
    mask = frame.read_mask(query.size) if frame.mask_path else None
    return render_explanation(LocatedQuery(query, sample.result, mask), leave_out_neighbors(map, frame))
