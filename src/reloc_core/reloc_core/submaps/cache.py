"""Loading submaps on demand, and evicting the least recently used ones under a memory limit."""

import gc
from collections import OrderedDict
from threading import Lock
from typing import NamedTuple

from reloc_core.errors import RelocError
from reloc_core.map.container import Map
from reloc_core.map.stored_layers import StoredLayers
from reloc_core.map.verified_file import MapFileError
from reloc_core.submaps.estimator import Estimator

DEFAULT_MEMORY_LIMIT_BYTES = 100 * 10**6
MIN_LOADED_COUNT = 3  # whatever the limit: one image's search may use this many
IMAGE_CACHE_COUNT = 2  # the most recently used submaps, which keep their decoded keyframes
SESSION_SIZE_FACTOR = 4  # the memory of an ONNX Runtime session and its network, relative to the network


class LoadedSubmap(NamedTuple):
    estimator: Estimator
    byte_count: int


class SubmapCache:
    """Thread-safe. An estimator stays usable after its eviction."""

    def __init__(self, site: Map, method: str, memory_limit_bytes: float) -> None:
        self._site, self._method, self._memory_limit_bytes = site, method, memory_limit_bytes
        self._submaps: OrderedDict[int, LoadedSubmap] = OrderedDict()  # the most recently used last
        self._lock = Lock()
        self.load_count = 0

    def get_estimator(self, index: int) -> Estimator:
        with self._lock:
            if index not in self._submaps:
                self._submaps[index] = self._load_submap(index)
                self._evict_submaps()
            self._submaps.move_to_end(index)
            for submap in list(self._submaps.values())[-IMAGE_CACHE_COUNT - 1 : -IMAGE_CACHE_COUNT]:
                submap.estimator.cascade.clear_image_caches()
            return self._submaps[index].estimator

    def _load_submap(self, index: int) -> LoadedSubmap:
        self.load_count += 1
        submap = self._site.get_submap(index)
        if isinstance(submap.layers, StoredLayers):
            submap.layers.release_images()
        try:
            estimator = Estimator(submap, self._method)
        except RelocError as error:
            raise MapFileError(str(error)) from error
        return LoadedSubmap(estimator, estimate_memory_bytes(submap))

    def _evict_submaps(self) -> None:
        submaps, initial_count = self._submaps, len(self._submaps)
        while (
            len(submaps) > MIN_LOADED_COUNT and sum(s.byte_count for s in submaps.values()) > self._memory_limit_bytes
        ):
            submaps.popitem(last=False)
        if len(submaps) < initial_count:
            gc.collect()  # A cache of a bound method is a reference cycle.


def estimate_memory_bytes(submap: Map) -> int:
    """Of a loaded submap, without its image caches. Landmark selection keeps a second table of the landmarks."""
    landmark_bytes, feature_bytes = (
        sum(array.nbytes for array in vars(layer).values()) for layer in (submap.landmarks, submap.features)
    )
    network_bytes = len(submap.regressor.network) if submap.has_layer("regressor") else 0
    return 2 * landmark_bytes + feature_bytes + SESSION_SIZE_FACTOR * network_bytes
