"""Captured frames with the depth of the mesh."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from reloc_core.geometry.mesh import Mesh
from reloc_core.geometry.view import View
from reloc_mapping.capture.frame import Frame
from reloc_sim.renderers import open_renderer


def load_views_with_mesh_depth(
    mesh: Mesh, frames: list[Frame], max_focal_length: float = np.inf
) -> Iterator[tuple[Frame, View]]:
    """Yield each frame and its view, downscaled to `max_focal_length`, with the mesh's smoother depth where defined."""
    for camera in dict.fromkeys(frame.camera for frame in frames):
        camera_frames = [frame for frame in frames if frame.camera == camera]
        views = (frame.load_view(max(camera.size) * max_focal_length / camera.focal_length) for frame in camera_frames)
        first_view = next(views)
        with open_renderer("embedded", mesh, first_view.camera) as renderer:
            for frame, view in zip(camera_frames, chain([first_view], views)):
                depth = frame.mask_depth(renderer.render(view.map_from_camera).depth)
                yield frame, replace(view, depth=np.where(depth > 0, depth, view.depth))
