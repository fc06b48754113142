"""The localization methods of one submap, or of a map that has none."""

from reloc_core.cascade import Cascade
from reloc_core.coarse_methods import RegressionMethod, RetrievalMethod, create_regressor
from reloc_core.map.container import Map
from reloc_core.recalibration import recalibrate_map

type Method = Cascade | RegressionMethod | RetrievalMethod


class Estimator:
    def __init__(self, map: Map, default_method: str) -> None:
        """Raises RelocError if the map lacks a layer that `default_method` needs."""
        self.map = map
        self._regressor = create_regressor(map.regressor, map.depth) if "regressor" in map.layers else None
        self.cascade = Cascade(recalibrate_map(map, self._regressor), self._regressor)
        self._methods: dict[str, Method] = {"cascade": self.cascade}
        self.get_method(default_method)

    def get_method(self, name: str) -> Method:
        if name not in self._methods:
            self._methods[name] = (
                RegressionMethod(self.map, self._regressor, self.cascade)
                if name == "regressor"
                else RetrievalMethod(self.map, self.cascade)
            )
        return self._methods[name]
