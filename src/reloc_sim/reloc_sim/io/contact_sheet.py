"""A contact sheet: one image with numbered thumbnails of a data set's views."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from reloc_core.geometry.view import View
from reloc_core.poses import Array

MAX_COLUMN_COUNT, MAX_TILE_COUNT, TILE_SIDE_PIXELS = 8, 48, 240


class ContactSheet:
    def __init__(self) -> None:
        self._tiles: list[Array] = []

    def collect_thumbnails(self, views: Iterable[View]) -> Iterator[View]:
        """Yield `views` unchanged, and store a numbered thumbnail of each of the first MAX_TILE_COUNT."""
        for index, view in enumerate(views):
            if index < MAX_TILE_COUNT:
                size = view.camera.scale_intrinsics(TILE_SIDE_PIXELS / max(view.camera.size)).size
                tile = cv2.resize(view.image, size, interpolation=cv2.INTER_AREA)
                tile = cv2.copyMakeBorder(tile, 2, 16, 2, 2, cv2.BORDER_CONSTANT, value=(255, 255, 255))
                cv2.putText(
                    tile, str(index), (3, len(tile) - 4), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA
                )
                self._tiles.append(tile)
            yield view

    def compose_image(self) -> Array:
        column_count = min(MAX_COLUMN_COUNT, len(self._tiles))
        tiles = self._tiles + [np.full_like(self._tiles[0], 255)] * (-len(self._tiles) % column_count)
        return np.vstack(
            [np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)]
        )
