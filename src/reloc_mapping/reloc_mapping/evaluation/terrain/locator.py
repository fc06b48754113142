"""Locating the queries of a command in a terrain map, with the position and the focal length from EXIF."""

from contextlib import suppress
from dataclasses import replace

from reloc_core import Camera, Localizer, Map, Prior, RelocError
from reloc_core.image_mask import ImageMask
from reloc_mapping.capture.sfm.exif import PhotoTags, read_tags
from reloc_mapping.evaluation.queries import QueryImage
from reloc_mapping.evaluation.query_locator import LocatedQuery, QueryLocator
from reloc_terrain import convert_geodetic_to_position

EXIF_FOCAL_SIGMA = 0.05
DEFAULT_GPS_RADIUS_METERS, MIN_GPS_RADIUS_METERS = 100.0, 50.0
GPS_ERROR_FACTOR = 3  # GPSHPositioningError is about one sigma
# Up to this height above the ground, a phone's error and another vertical datum explain an EXIF altitude.
MAX_GPS_ALTITUDE_ERROR_METERS = 250.0
GPS_NOTE = "using the GPS position in each photo's EXIF as its prior; --near overrides it"
NO_GPS_NOTE = "an image has no GPS position, so all of the terrain is searched; --near LAT,LON --radius R is faster"
EXIF_FOCAL_NOTE = "no calibration is used, so the focal length starts from EXIF; --camera FILE is more accurate"
NO_FOCAL_NOTE = "an image has no calibration and no usable EXIF focal length; --camera FILE is more accurate"


class TerrainQueryLocator(QueryLocator):
    def __init__(
        self,
        localizer: Localizer,
        mask: ImageMask | None = None,
        track: bool = False,
        prior: Prior | None = None,
        gps_radius: float | None = None,
    ) -> None:
        """`prior` overrides every EXIF position. `gps_radius`, in meters, overrides their radii."""
        super().__init__(localizer, mask, track, prior=prior)
        self._gps_radius = gps_radius

    def _locate_readable(self, query: QueryImage, prior: Prior | None) -> LocatedQuery:
        tags = read_query_tags(query)
        if not prior and tags.geodetic:
            try:
                prior = make_gps_prior(self._localizer.map, tags, self._gps_radius)
            except RelocError:
                latitude, longitude, _ = tags.geodetic
                message = (
                    f"{query.name}: its GPS position {latitude:.5f},{longitude:.5f} is outside the terrain; "
                    "build the map with that tile, or give --near if the position is wrong"
                )
                return self._refuse_query(query, "not_in_map", message)
            self._log_once(GPS_NOTE)
        elif not prior:
            self._log_once(NO_GPS_NOTE)
        return super()._locate_readable(query, prior)

    def _assume_camera(self, query: QueryImage) -> QueryImage:
        tags = read_query_tags(query)
        focal_length = tags.focal or tags.sensor_focal
        camera = Camera.from_image_size(*query.size, focal_length)
        is_reliable = focal_length and not tags.is_cropped
        self._log_once(EXIF_FOCAL_NOTE if is_reliable else NO_FOCAL_NOTE)
        return replace(query, camera=replace(camera, focal_sigma=EXIF_FOCAL_SIGMA) if is_reliable else camera)


def make_gps_prior(map: Map, tags: PhotoTags, radius: float | None = None) -> Prior:
    """Raises RelocError if the position is outside the terrain."""
    assert tags.geodetic
    ground_position = convert_geodetic_to_position(map, *tags.geodetic[:2])
    tagged_position = convert_geodetic_to_position(map, *tags.geodetic)
    min_height = MAX_GPS_ALTITUDE_ERROR_METERS if tags.pitch is None else 0  # A drone has a gimbal pitch.
    is_airborne, error = tagged_position[2] - ground_position[2] > min_height, tags.horizontal_error
    tagged_radius = max(GPS_ERROR_FACTOR * error, MIN_GPS_RADIUS_METERS) if error else DEFAULT_GPS_RADIUS_METERS
    return Prior(tagged_position if is_airborne else ground_position, radius or tagged_radius)


def read_query_tags(query: QueryImage) -> PhotoTags:
    """A frame of a video or a bag has none, nor has a photo whose tags are damaged."""
    with suppress(RelocError):
        if query.photo_path:
            return read_tags(query.photo_path)
    return PhotoTags()
