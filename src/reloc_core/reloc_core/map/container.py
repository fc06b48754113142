"""A map: its coordinate frame, its captured poses, and a set of optional layers or of submaps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.uncertainty import UncertaintyModel
from reloc_core.map.alignment_uncertainty import AlignmentUncertainty
from reloc_core.map.keyframe_covariances import KeyframeCovariances
from reloc_core.map.layers import (
    AliasTransforms,
    FeatureDatabase,
    Gallery,
    Keyframes,
    Landmarks,
    Observations,
    RegressorLayer,
)
from reloc_core.map.map_file import (
    FORMAT_VERSION,
    SITE_FORMAT_VERSION,
    TERRAIN_FORMAT_VERSION,
    get_submap_prefix,
    read_arrays,
    wrap_content_errors,
    write_arrays,
)
from reloc_core.map.records import require_valid
from reloc_core.map.schema import HEADER, LAYERS
from reloc_core.map.site_layers import ColorSamples, InvertedFile, SubmapAliases, SubmapClassifier, SubmapTable
from reloc_core.map.stored_layers import LazySequence, StoredLayers
from reloc_core.map.terrain_layers import HorizonGrid, Terrain
from reloc_core.map.validation import validate_header
from reloc_core.poses import Array, Similarity
from reloc_core.runtime.arguments import parse_path

MISSING_LAYER_MESSAGES = {
    "regressor": "the map has no network; build it again without --effort instant, or use the method cascade",
    "gallery": "the map has no views for retrieval; build it again without --effort instant, or use the method cascade",
}


class LayerProperty[T]:
    """The entry of `Map.layers` that has this attribute's name. Reading a missing layer raises RelocError."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, map: Map, owner: type | None = None) -> T:
        if self._name not in map.layers:
            if map.is_terrain:
                raise RelocError(f"a terrain map has no {self._name}; use a map that `reloc build` wrote")
            if map.submaps and map.has_layer(self._name):
                raise RelocError(f"the map has submaps, each with its own {self._name}; use get_submap")
            default_message = f"the map has no {self._name}; build it again"
            raise RelocError(MISSING_LAYER_MESSAGES.get(self._name, default_message))
        return map.layers[self._name]


@dataclass(frozen=True)
class Map:
    """Everything is stored in a local frame near the capture, so that aligning a map changes only `map_from_local`."""

    camera: Camera  # the capture's
    map_from_local: Similarity
    local_poses: Array  # of the captured frames
    frame_ids: Array  # increasing, and stable when captures are added or frames are removed
    frame_names: list[str]
    frame_stamps: list[float | None]
    frame_capture_indices: Array
    metric: bool  # whether a map unit is known to be a meter
    info: dict[str, Any]  # build metadata, and validation accuracy in the local frame's units
    uncertainty_model: UncertaintyModel  # of refined poses
    datum: tuple[float, float, float] | None = None  # latitude, longitude and altitude of an east-north-up origin
    vertical_datum: str | None = None  # of the datum's altitude: one of VERTICAL_DATUMS. "unknown" has NaN
    alignment: AlignmentUncertainty | None = None  # of the fit that gave the map its frame
    focal_sigma: float = 0.0  # the relative error of the capture's focal length, if SfM estimated it
    layers: Mapping[str, Any] = field(default_factory=dict)
    submaps: Sequence[Map] = ()  # of a large site. The map frame of each is this map's local frame

    keyframes = LayerProperty[Keyframes]()
    keyframe_covariances = LayerProperty[KeyframeCovariances]()
    landmarks = LayerProperty[Landmarks]()
    observations = LayerProperty[Observations]()
    aliases = LayerProperty[AliasTransforms]()
    features = LayerProperty[FeatureDatabase]()
    regressor = LayerProperty[RegressorLayer]()
    gallery = LayerProperty[Gallery]()
    color_samples = LayerProperty[ColorSamples]()
    submap_table = LayerProperty[SubmapTable]()
    submap_classifier = LayerProperty[SubmapClassifier]()
    inverted_file = LayerProperty[InvertedFile]()
    submap_aliases = LayerProperty[SubmapAliases]()
    terrain = LayerProperty[Terrain]()
    horizons = LayerProperty[HorizonGrid]()

    @property
    def is_terrain(self) -> bool:
        """Whether the map is of an elevation model. It then has no capture: no frames, camera or landmarks."""
        return "terrain" in self.layers

    @property
    def depth(self) -> float:
        """The median distance of a landmark from its keyframe, in the local frame."""
        if self.submaps:
            return float(np.median(self.submap_table.depths))
        rays = self.landmarks.points - self.keyframes.poses[self.landmarks.keyframe_indices, :3, 3]
        return float(np.median(np.linalg.norm(rays, axis=1)))

    @property
    def points(self) -> Array:
        return np.concatenate([part.map_from_local.transform_points(part.landmarks.points) for part in self.parts])

    @property
    def landmark_count(self) -> int:
        return sum(len(part.landmarks) for part in self.parts)

    @property
    def frame_poses(self) -> Array:
        return np.array([self.map_from_local.transform_pose(pose) for pose in self.local_poses])

    @property
    def keyframe_poses(self) -> Array:
        """In the map frame. A site has them in its `parts`."""
        return np.array([self.map_from_local.transform_pose(pose) for pose in self.keyframes.poses])

    @property
    def capture_names(self) -> dict[int, str]:
        """The name of each capture's file or directory, by capture index."""
        added_captures = self.info.get("added_captures", {})
        return {
            index: str(added_captures.get(str(index), self.info).get("capture", ""))
            for index in np.unique(self.frame_capture_indices).tolist()
        }

    @property
    def parts(self) -> Sequence[Map]:
        """The maps that hold keyframes and landmarks: each submap in this map's frame, or else this map."""
        return LazySequence(len(self.submaps), self.get_submap) if self.submaps else [self]

    def get_submap(self, index: int) -> Map:
        """A submap as a map of its own, in this map's frame."""
        submap = self.submaps[index]
        return replace(
            submap,
            map_from_local=self.map_from_local @ submap.map_from_local,
            metric=self.metric,
            datum=self.datum,
            vertical_datum=self.vertical_datum,
            alignment=self.alignment,
        )

    def has_layer(self, name: str) -> bool:
        """Whether this map or its submaps have the layer."""
        return name in self.layers or any(name in submap.layers for submap in self.submaps[:1])

    def sample_points(self, max_count: int) -> Array:
        """At most `max_count` of `points`, without holding all of a site's in memory."""
        count = max(1, max_count // len(self.parts))
        return np.concatenate(
            [points[:: -(-len(points) // count)].copy() for part in self.parts for points in [part.points]]
        )

    def replace_layers(self, **layers: Any) -> Map:
        """A copy with these layers added or replaced. None removes a layer."""
        merged_layers = {**self.layers, **layers}
        return replace(self, layers={name: layer for name, layer in merged_layers.items() if layer is not None})

    def transform_frame(self, new_from_map: Similarity, metric: bool) -> Map:
        """The same map in another frame. The datum is kept only if `new_from_map` is the identity."""
        if self.is_terrain:
            raise RelocError("a terrain map's frame is fixed to the Earth; transform its poses instead")
        is_same_frame = np.allclose(new_from_map.transform_points(np.eye(4, 3)), np.eye(4, 3))
        return replace(
            self,
            map_from_local=new_from_map @ self.map_from_local,
            metric=metric,
            datum=self.datum if is_same_frame else None,
            vertical_datum=self.vertical_datum if is_same_frame else None,
            alignment=self.alignment and self.alignment.change_frame(new_from_map),
        )

    def save(self, path: str | Path) -> None:
        version = SITE_FORMAT_VERSION if self.submaps else TERRAIN_FORMAT_VERSION if self.is_terrain else FORMAT_VERSION
        write_arrays(parse_path(path), self._encode_arrays(), version)

    @classmethod
    def load(cls, path: str | Path) -> Map:
        """Verify the file's checksum. Each layer and each submap is decoded and validated when it is used."""
        path = parse_path(path)
        arrays = read_arrays(path)

        def decode_map(prefix: str) -> Map:
            layers = StoredLayers(path, arrays, prefix)
            with wrap_content_errors(path):
                header = HEADER.decode(arrays, prefix)
                validate_header(header, "terrain" in layers)
            header.setdefault("frame_ids", np.arange(len(header["local_poses"])))
            return cls(**header, layers=layers)

        map = decode_map("")
        if "submap_table" not in map.layers:
            return map
        submap_count = len(map.submap_table)
        with wrap_content_errors(path):
            require_valid(len(map.submap_table.frame_submap_indices) == len(map.frame_names), "submap_table")
            require_valid(HEADER.is_stored(arrays, get_submap_prefix(submap_count - 1)), "submap_table")
        return replace(map, submaps=LazySequence(submap_count, lambda index: decode_map(get_submap_prefix(index))))

    def _encode_arrays(self, prefix: str = "") -> Iterator[tuple[str, Array]]:
        yield from HEADER.encode(self, prefix).items()
        for name in sorted(self.layers):
            yield from LAYERS[name].encode(self.layers[name], prefix).items()
        for index, submap in enumerate(self.submaps):
            yield from submap._encode_arrays(get_submap_prefix(index))
