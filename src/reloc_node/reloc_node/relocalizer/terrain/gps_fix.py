"""Converts a NavSatFix to a prior in a terrain map."""

import math
from dataclasses import dataclass

import numpy as np
from sensor_msgs.msg import NavSatFix, NavSatStatus

from reloc_core import Map, Prior, RelocError
from reloc_core.transforms import stamp_to_seconds
from reloc_node.relocalizer.estimate.prior import RADIUS_SIGMAS

# Receivers understate their error in valleys. This also keeps a pose from repeating a precise fix as its own result.
MIN_RADIUS_METERS = 50.0
UNKNOWN_SIGMA_METERS, MAX_SIGMA_METERS = 30.0, 1000.0
MAX_AGE_SECONDS = 10.0  # between the fix's stamp and the image's
MAX_SPEED_METERS_PER_SECOND = 30.0
MAX_ALTITUDE_METERS = 20_000.0


@dataclass(frozen=True)
class GpsFix:
    stamp: float
    latitude: float
    longitude: float
    altitude: float  # ellipsoidal, or NaN
    horizontal_sigma: float  # along the least certain direction
    vertical_sigma: float

    @classmethod
    def from_message(cls, message: NavSatFix) -> GpsFix:
        """Raises RelocError, with the cause, for a message that gives no usable position."""
        stamp, latitude, longitude = stamp_to_seconds(message.header.stamp), message.latitude, message.longitude
        if message.status.status == NavSatStatus.STATUS_NO_FIX:
            raise RelocError("its status is STATUS_NO_FIX")
        # Drivers send 0,0 before their first fix.
        if not (abs(latitude) <= 90 and abs(longitude) <= 360) or latitude == longitude == 0:
            raise RelocError(f"its latitude and longitude are {latitude:g},{longitude:g}")
        if stamp <= 0:
            raise RelocError("its stamp is not set, so its age is unknown")
        covariance = np.reshape(message.position_covariance, (3, 3))
        if message.position_covariance_type == NavSatFix.COVARIANCE_TYPE_UNKNOWN:
            covariance = UNKNOWN_SIGMA_METERS**2 * np.eye(3)
        variances, max_variance = np.diag(covariance), MAX_SIGMA_METERS**2
        if not (np.abs(covariance[:2, :2]) <= max_variance).all() or (variances[:2] < 0).any():
            raise RelocError(f"its horizontal variances must be between 0 and {max_variance:g} m²")
        horizontal_sigma = math.sqrt(np.linalg.eigvalsh(covariance[:2, :2])[-1])
        if abs(message.altitude) <= MAX_ALTITUDE_METERS and 0 <= variances[2] <= max_variance:
            return cls(stamp, latitude, longitude, message.altitude, horizontal_sigma, math.sqrt(variances[2]))
        return cls(stamp, latitude, longitude, math.nan, horizontal_sigma, math.inf)

    def make_prior(self, map: Map, stamp: float) -> Prior | None:
        """For an image's `stamp`; None if the fix is stale. Raises RelocError if it is outside the terrain."""
        from reloc_terrain import convert_geodetic_to_position

        if (age_seconds := abs(stamp - self.stamp)) > MAX_AGE_SECONDS:
            return None
        ground_position, position = (
            convert_geodetic_to_position(map, self.latitude, self.longitude, altitude)
            for altitude in (None, self.altitude)
        )
        # The camera is airborne only if the errors of the altitude and of the vertical datum cannot explain its height.
        height_sigma = math.hypot(self.vertical_sigma, map.terrain.height_offset_sigma)
        is_airborne = position[2] - ground_position[2] > RADIUS_SIGMAS * height_sigma
        radius = max(RADIUS_SIGMAS * self.horizontal_sigma, MIN_RADIUS_METERS)
        return Prior(position if is_airborne else ground_position, radius + MAX_SPEED_METERS_PER_SECOND * age_seconds)
