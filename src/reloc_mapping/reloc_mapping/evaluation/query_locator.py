"""Locating the queries of a command: the camera of an uncalibrated image, the mask, and tracking."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from reloc_core import Camera, Localizer, Prior, RelocError, Result, Tracker
from reloc_core.correction_report import CorrectionReport, describe_correction, format_lens_correction
from reloc_core.geometry.orientation import INVERSE_ORIENTATIONS, has_swapped_sides, orient_pixels
from reloc_core.hypotheses.generators import SequenceState
from reloc_core.image_mask import ImageMask
from reloc_core.map.verified_file import MapFileError
from reloc_core.poses import Array
from reloc_core.runtime.terminal import print_note
from reloc_mapping.capture.file_discovery import VIDEO_SUFFIXES
from reloc_mapping.evaluation.queries import QueryImage, orient_query

EXIF_FOCAL_LENGTH_TOLERANCE = 0.1  # relative; beyond it, an image is not from the map's camera
MAP_CAMERA_NOTE = (
    "no calibration was given or found, so images with the aspect ratio of the map's camera use its calibration; "
    "for another camera give --camera FILE or --camera auto"
)
AUTO_CAMERA_NOTE = (
    "no calibration was given or found, so the focal length is solved for in images that are not from "
    "the map's camera; --camera FILE is more accurate"
)


@dataclass(frozen=True)
class LocatedQuery:
    query: QueryImage  # with the image and the camera that were located
    result: Result  # its poses are of the calibration's optical frame
    mask: Array | None = None  # True where the image was used

    def describe_correction(self) -> CorrectionReport:
        intrinsics, calibration = self.result.intrinsics, self.query.camera
        return describe_correction(intrinsics.camera, calibration) if intrinsics and calibration else {}


class QueryLocator:
    def __init__(
        self,
        localizer: Localizer,
        mask: ImageMask | None = None,
        track: bool = False,
        solve_focal_length: bool = False,
        prior: Prior | None = None,
    ) -> None:
        """With `solve_focal_length`, an uncalibrated query never gets the map's camera."""
        self._localizer, self._mask, self._track, self._solve_focal_length = localizer, mask, track, solve_focal_length
        self._prior = prior
        # By source, and by whether its images are mirrored.
        self._trackers = defaultdict[tuple[Path, bool], Tracker](lambda: Tracker(localizer))
        self._calibrations: dict[Tracker, Camera] = {}  # of each tracker's last image
        self._log_once = cache(print_note)

    def locate(self, query: QueryImage) -> LocatedQuery:
        """An unusable query is refused, with an error line. A mask that does not fit its image raises MaskError."""
        if query.image is None:
            return self._refuse_query(query, str(query.reason), str(query.error))
        return self._locate_readable(query, self._prior)

    def log_corrections(self) -> None:
        """Print a note for each tracked source whose calibration was corrected or solved for."""
        for (source, _), tracker in self._trackers.items():
            if not tracker.lens_history:
                continue
            camera, calibration = tracker.lens_history.camera, self._calibrations[tracker]
            if calibration.focal_sigma:
                print_note(
                    f"{source}: the focal length was solved as {camera.focal_length:.1f} pixels; calibrate the camera"
                )
            elif note := format_lens_correction(describe_correction(camera, calibration)):
                print_note(f"{source}: {note}")

    def _locate_readable(self, query: QueryImage, prior: Prior | None) -> LocatedQuery:
        query = query if query.camera else self._assume_camera(query)
        located = self._locate_image(query, prior, is_mirrored=False)
        if located.result.ok or located.result.reason == "bad_calibration" or not query.mirrored_alternative:
            return located
        mirrored = self._locate_image(query.mirrored_alternative, prior, is_mirrored=True)
        return replace(mirrored, result=replace(mirrored.result, ms=located.result.ms + mirrored.result.ms))

    def _assume_camera(self, query: QueryImage) -> QueryImage:
        if not self._solve_focal_length:
            if calibrated_query := assign_map_camera(query, self._localizer.map.camera):
                self._log_once(MAP_CAMERA_NOTE)
                return calibrated_query
            self._log_once(AUTO_CAMERA_NOTE)
        return replace(query, camera=Camera.from_image_size(*query.size, query.exif_focal_length))

    def _locate_image(self, query: QueryImage, prior: Prior | None, is_mirrored: bool) -> LocatedQuery:
        assert query.image is not None and query.camera
        is_video = query.source.suffix.lower() in VIDEO_SUFFIXES  # Its mask is of the displayed frames, as in a build.
        mask = self._mask.get_grid(query.size, 1 if is_video else query.orientation) if self._mask else None
        try:
            if self._track:
                tracker = self._trackers[query.source, is_mirrored]
                self._calibrations[tracker] = query.camera
                result, mask = tracker.locate(query.image, query.camera, mask, prior), tracker.mask
            else:
                state = SequenceState(prior=prior)
                result = self._localizer.locate(query.image, query.camera, mask=mask, state=state)
        except MapFileError:
            raise
        except RelocError as error:
            return self._refuse_query(query, "bad_calibration", f"{query.name}: {error} with --camera")
        return LocatedQuery(query, query.to_calibration_frame(result), mask)

    def _refuse_query(self, query: QueryImage, reason: str, message: str) -> LocatedQuery:
        print_note(f"reloc: {message}")
        for is_mirrored in (False, True):
            if tracker := self._trackers.get((query.source, is_mirrored)):
                tracker.motion.add(None)
        return LocatedQuery(query, Result(reason=reason))


def assign_map_camera(query: QueryImage, map_camera: Camera) -> QueryImage | None:
    """The query with `map_camera`, or None if its aspect ratio or its EXIF focal length contradicts that."""
    assert query.image is not None
    if query.orientation > 4 and has_swapped_sides(query.size, map_camera.size):
        pixels = orient_pixels(query.image, INVERSE_ORIENTATIONS[query.orientation])
        query = orient_query(replace(query, image=pixels, camera=map_camera), query.orientation)
    with suppress(RelocError):
        camera = (query.camera or map_camera).adapt_to_image_size(*query.size)
        exif_focal_length = query.exif_focal_length or camera.focal_length
        if math.isclose(camera.focal_length, exif_focal_length, rel_tol=EXIF_FOCAL_LENGTH_TOLERANCE):
            return replace(query, camera=camera)
    return None
