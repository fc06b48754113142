"""Camera models, in OpenCV's pixel convention: the first pixel's center is at 0."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.correction import Correction, apply_correction, invert_correction
from reloc_core.geometry.distortion import MAX_COEFFICIENT_COUNTS, distort_points, pad_coefficients, undistort_points
from reloc_core.poses import Array

MAX_SIDE_PIXELS = 1_000_000
MAX_MAGNITUDE = 1e12  # of any parameter, so that projection cannot overflow
TYPICAL_FOCAL_LENGTH_RATIO, UNKNOWN_FOCAL_SIGMA = 1.0, 0.5  # the ratio is to the image's longer side


@dataclass(frozen=True)
class Camera:
    """Camera intrinsics. `adapt_to_image_size` gives the camera of an image that was binned, cropped or resized."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()
    binning: tuple[int, int] = (1, 1)
    roi: tuple[int, int, int, int] | None = None  # x, y, width, height, before binning
    rectification: tuple[float, ...] | None = None  # of a rectified image: CameraInfo's R, row by row
    skew: float = 0.0  # K[0, 1] / fx
    # The following describe a query's camera, and no map stores them.
    focal_sigma: float = 0.0  # the relative error of a focal length that is a guess, which locating then solves for
    correction: Correction | None = None  # that locating has estimated
    # The rectified camera of a raw one, or the reverse, if the calibration has both. Locating tests which one fits.
    alternative: Camera | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_image_size(cls, width: int, height: int, focal_length: float | None = None) -> Camera:
        """An uncalibrated camera. `focal_length`, in pixels, is only an initial value."""
        focal_length = focal_length or TYPICAL_FOCAL_LENGTH_RATIO * max(width, height)
        center = (width - 1) / 2, (height - 1) / 2
        return cls(width, height, focal_length, focal_length, *center, focal_sigma=UNKNOWN_FOCAL_SIGMA)

    def __post_init__(self) -> None:
        try:
            distortion = np.ravel(self.distortion).astype(float, casting="same_kind")
            parameters = np.array(
                [*self.size, self.fx, self.fy, self.cx, self.cy, self.skew, self.focal_sigma, *distortion]
            )
            is_finite = (np.abs(parameters) < MAX_MAGNITUDE).all()
        except (TypeError, ValueError) as error:
            raise RelocError(
                "a Camera's size, focal lengths, principal point and distortion must be numbers"
            ) from error
        object.__setattr__(self, "distortion", tuple(distortion.tolist()))  # cameras are cache keys
        if not is_finite:
            raise RelocError("the calibration has a non-finite or out-of-range value; calibrate the camera again")
        if min(self.width, self.height, self.fx, self.fy) < 1 / MAX_MAGNITUDE:
            raise RelocError("the calibration's image size or focal length is zero; calibrate the camera")
        if max(self.size) > MAX_SIDE_PIXELS or self.width % 1 or self.height % 1:
            raise RelocError(f"the calibration's width and height must be integers of at most {MAX_SIDE_PIXELS:,}")
        if not isinstance(self.model, str) or self.model not in MAX_COEFFICIENT_COUNTS:
            models = ", ".join(MAX_COEFFICIENT_COUNTS)
            raise RelocError(f"unknown distortion model {self.model!r}; use one of {models}")
        if any(self.distortion[MAX_COEFFICIENT_COUNTS[self.model] :]):
            raise RelocError(f"{len(self.distortion)} distortion coefficients are too many for {self.model}")

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, self.skew * self.fx, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    @cached_property
    def focal_length(self) -> float:
        return float((self.fx * self.fy) ** 0.5) * (1 + self.correction.focal if self.correction else 1)

    @cached_property
    def is_pinhole(self) -> bool:
        return self.model != "equidistant" and not any(self.distortion) and not self.skew and not self.correction

    def to_pinhole(self) -> Camera:
        """The same size, focal lengths and principal point, with no distortion or skew."""
        return Camera(self.width, self.height, self.fx, self.fy, self.cx, self.cy)

    def resize_intrinsics(self, width: int, height: int) -> Camera:
        scale_x, scale_y = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * scale_x - 0.5, (self.cy + 0.5) * scale_y - 0.5
        return replace(self, width=width, height=height, fx=self.fx * scale_x, fy=self.fy * scale_y, cx=cx, cy=cy)

    def scale_intrinsics(self, factor: float) -> Camera:
        return self.resize_intrinsics(max(1, round(self.width * factor)), max(1, round(self.height * factor)))

    def crop_intrinsics(self, x: int, y: int, width: int, height: int) -> Camera:
        return replace(self, width=width, height=height, cx=self.cx - x, cy=self.cy - y)

    def adapt_to_image_size(self, width: int, height: int) -> Camera:
        """The camera of an image of this size: binning and ROI first, then a rescale that keeps the aspect ratio."""
        if self.alternative:
            alternative = self.alternative.adapt_to_image_size(width, height)
            return replace(replace(self, alternative=None).adapt_to_image_size(width, height), alternative=alternative)
        camera = replace(self, binning=(1, 1), roi=None) if self.roi or self.binning != (1, 1) else self
        if (width, height) == self.size and not self._is_roi_scaled_to_full_size():
            return camera
        x, y, roi_width, roi_height = self.roi or (0, 0, *self.size)
        binned_size = max(1, roi_width // self.binning[0]), max(1, roi_height // self.binning[1])
        camera = camera.crop_intrinsics(
            x, y, binned_size[0] * self.binning[0], binned_size[1] * self.binning[1]
        ).resize_intrinsics(*binned_size)
        # A resize rounds each side to a whole pixel.
        if abs(width * camera.height - height * camera.width) >= max(camera.size):
            roi_label, roi_hint = ("'s ROI of", ", or clear its ROI") if self.roi else ("'s", "")
            raise RelocError(
                f"the image is {width}×{height}, which is no scaling of the calibration{roi_label} "
                f"{camera.width}×{camera.height}; give the calibration of this camera mode{roi_hint}"
            )
        return camera.resize_intrinsics(width, height)

    def project_points(self, points: Array) -> Array:
        """Project points in the optical frame to pixels. Valid only where `is_in_frustum` is true."""
        depths = points[..., 2:]
        normalized_points = points[..., :2] / np.maximum(depths, 1e-9)
        if not self.is_pinhole:
            normalized_points = self._apply_distortion(normalized_points)
        return normalized_points * (self.fx, self.fy) + (self.cx, self.cy)

    def unproject_pixels(self, pixels: Array) -> Array:
        """The point at depth 1 on each pixel's ray."""
        normalized_points = (np.asarray(pixels, float) - (self.cx, self.cy)) / (self.fx, self.fy)
        if not self.is_pinhole and normalized_points.size:
            normalized_points = self._remove_distortion(normalized_points)
        rays = np.ones((*normalized_points.shape[:-1], 3))
        rays[..., :2] = normalized_points
        return rays

    def project_with_visibility(self, points: Array, margin: float = 0) -> tuple[Array, Array]:
        """Pixels of points in the optical frame, and a mask of those at least `margin` pixels inside the image."""
        pixels = self.project_points(points)
        x, y = pixels[..., 0], pixels[..., 1]
        inside_mask = (x >= margin) & (x <= self.width - 1 - margin) & (y >= margin) & (y <= self.height - 1 - margin)
        if not self.is_pinhole:
            inside_mask &= np.hypot(points[..., 0], points[..., 1]) < self._max_tangent * points[..., 2]
        return pixels, inside_mask & (points[..., 2] > 0)

    def is_in_frustum(self, points: Array, margin: float = 0) -> Array:
        return self.project_with_visibility(points, margin)[1]

    def make_pixel_grid(self) -> Array:
        """Every pixel's x and y, as height × width × 2."""
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1).astype(float)

    @cached_property
    def _coefficients(self) -> Array:
        return pad_coefficients(self.distortion)

    @cached_property
    def _max_tangent(self) -> float:
        """tan(angle off the axis) beyond which distortion is not monotonic, and maps outside points into the image."""
        tangents = np.tan(np.radians(np.arange(0, 85, 0.25)))
        radii = self._apply_distortion(np.stack([tangents, 0 * tangents], axis=-1))[:, 0]
        decreasing_indices = np.flatnonzero(np.diff(radii) <= 0)
        return float(tangents[decreasing_indices[0] if len(decreasing_indices) else -1])

    def _is_roi_scaled_to_full_size(self) -> bool:
        """Whether an image of the calibration's own size may show only the ROI."""
        if self.roi is None:
            return False
        x, y, width, height = self.roi
        # An ROI that exceeds the calibrated size is in a larger sensor's pixels: the calibration is already of the ROI.
        is_inside = x + width <= self.width and y + height <= self.height
        has_same_aspect = abs(width * self.height - height * self.width) < max(width, height)
        return is_inside and (has_same_aspect or self.binning == (1, 1))  # a binned ROI is assumed not to be stretched

    def _apply_distortion(self, normalized_points: Array) -> Array:
        normalized_points = distort_points(self.model, self._coefficients, normalized_points)
        if self.correction:
            normalized_points = apply_correction(self.correction, normalized_points)
        return normalized_points + normalized_points[..., 1:] * (self.skew, 0) if self.skew else normalized_points

    def _remove_distortion(self, normalized_points: Array) -> Array:
        normalized_points = (
            normalized_points - normalized_points[..., 1:] * (self.skew, 0) if self.skew else normalized_points
        )
        if self.correction:
            normalized_points = invert_correction(self.correction, normalized_points)
        return undistort_points(self.model, self._coefficients, normalized_points)


def get_info_array(info: Any, name: str) -> Array:
    """The field "k", "d", "r" or "p" of a CameraInfo. ROS 1 names them in upper case."""
    return np.array(getattr(info, name if hasattr(info, name) else name.upper()), float)
