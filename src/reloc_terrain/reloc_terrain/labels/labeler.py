"""Labeling a photo or a sequence from its results in a terrain map."""

from itertools import groupby
from typing import NamedTuple

from reloc_core import Camera, Map
from reloc_core.poses import Array
from reloc_terrain.frames import GridFrame
from reloc_terrain.labels.drawing import draw_labels
from reloc_terrain.labels.layout import LAYOUTS
from reloc_terrain.labels.places import GridPlaces
from reloc_terrain.labels.rows import Label, Rows
from reloc_terrain.labels.text import TextRenderer
from reloc_terrain.labels.visibility import AnchorFinder, Anchors


class LocatedView(NamedTuple):
    camera: Camera  # of the image as it is drawn on
    map_from_image: Array


class Labeler:
    def __init__(self, map: Map, places: GridPlaces, text_renderer: TextRenderer, layout: str = "offline") -> None:
        assert map.datum
        self._frame, self._anchor_finder = GridFrame(map.datum), AnchorFinder(map.terrain, places.points)
        self._names, self._text_renderer, self._place_labels = places.names, text_renderer, LAYOUTS[layout]

    def place_labels(self, views: list[LocatedView | None]) -> list[list[Label]]:
        """The labels of each frame of one sequence. A refused frame, which is None, gets none."""
        labels: list[list[Label]] = []
        for size, group in groupby(filter(None, views), lambda view: view.camera.size):
            frames: list[Anchors] = [{}]
            for camera, map_from_image in group:
                grid_pose = self._frame.convert_pose_to_grid(map_from_image)
                frames.append(self._anchor_finder.find_anchors(camera, grid_pose, frames[-1]))
            rows = Rows(*size)
            widths = {index: self._render_name(index, rows).shape[1] for index in set().union(*frames)}
            labels += self._place_labels(frames[1:], widths.__getitem__, rows)
        remaining_labels = iter(labels)
        return [next(remaining_labels) if view else [] for view in views]

    def draw_labels(self, image: Array, labels: list[Label]) -> Array:
        rows = Rows(*image.shape[1::-1])
        return draw_labels(image, labels, [self._render_name(label.place_index, rows) for label in labels])

    def _render_name(self, place_index: int, rows: Rows) -> Array:
        return self._text_renderer.render_text(self._names[place_index], rows)
