"""The conditions of a synthetic photo."""

from dataclasses import dataclass

import numpy as np

from reloc_terrain.synthetic.textures import sample_log_uniform


@dataclass(frozen=True)
class Weather:
    sun_elevation: float = 40.0  # degrees: a sunset below 10, and night below -5
    haze_distance: float = 60_000.0  # meters at which the contrast falls to 1 / e
    cloud_cover: float = 0.0  # from 0 to 1, of the sky behind the terrain
    low_cloud_cover: float = 0.0  # from 0 to 1, of the clouds in front of summits and in valleys
    snow_cover: float = 0.2  # from 0 to 1, of the ground in the view
    foreground_object_count: int = 0  # near ridges, groups of trees and artificial objects
    sensor_degradation: float = 0.0  # from 0 to 1: vignetting, glare, color cast, exposure, blur, noise and JPEG


CLEAR_WEATHER = Weather()


def sample_weather(random: np.random.Generator) -> Weather:
    is_foggy = random.random() < 0.08
    return Weather(
        sun_elevation=random.uniform(*random.choice([(10, 65), (-5, 10), (-15, -5)], p=[0.77, 0.2, 0.03])),
        haze_distance=sample_log_uniform(random, *((700, 4000) if is_foggy else (4000, 150_000))),
        cloud_cover=float(np.clip(random.uniform(-0.25, 1.25), 0, 1)),
        low_cloud_cover=random.uniform(0.1, 1) if random.random() < 0.35 else 0.0,
        snow_cover=float(np.clip(random.uniform(-0.4, 1.05), 0, 1)),
        foreground_object_count=int(random.choice(4, p=[0.45, 0.3, 0.17, 0.08])),
        sensor_degradation=random.random(),
    )
