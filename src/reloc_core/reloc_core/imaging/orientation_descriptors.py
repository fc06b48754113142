"""Descriptors of gradient orientation, which tolerate shadows, saturation, noise and inverted contrast."""

from dataclasses import dataclass

import cv2
import numpy as np

from reloc_core.poses import Array

INTENSITY_OFFSET = 20  # added before the logarithm, which would otherwise amplify the noise of dark pixels
SMOOTHING_SIGMA_PIXELS = 0.8
NOISE_GRADIENT = 0.015  # of the log intensity; weaker gradients are attenuated


@dataclass(frozen=True)
class DescriptorGrid:
    """A descriptor's layout: a square grid of cells, each with the mean gradient orientation around its center."""

    side_cell_count: int
    cell_size_pixels: int

    @property
    def radius_pixels(self) -> int:
        """The distance from the center to the outermost row of cells."""
        return (self.side_cell_count - 1) * self.cell_size_pixels // 2

    def compute_field(self, image: Array) -> Array:
        """The local means of exp(iθ) and exp(2iθ) for the gradient angle θ, as height × width × 4 real values.

        exp(2iθ) does not change when the contrast is inverted.
        """
        log_image = compute_log_intensity(image)
        dx, dy = cv2.Sobel(log_image, -1, 1, 0, ksize=1), cv2.Sobel(log_image, -1, 0, 1, ksize=1)
        inverse_magnitude = 1 / np.sqrt(dx * dx + dy * dy + NOISE_GRADIENT**2)
        x, y = dx * inverse_magnitude, dy * inverse_magnitude
        kernel_size = (self.cell_size_pixels | 1) + 2
        return cv2.GaussianBlur(
            cv2.merge([x, y, x * x - y * y, 2 * x * y]), (kernel_size, kernel_size), self.cell_size_pixels / 2
        )

    def sample_descriptors(self, field: Array, pixels: Array, scale: float = 1, roll_degrees: float = 0) -> Array:
        """The descriptor at each of `pixels`, in a frame that is scaled and rotated relative to the image."""
        rotation = np.exp(1j * np.radians(roll_degrees))
        steps = np.linspace(-self.radius_pixels, self.radius_pixels, self.side_cell_count)
        offsets = scale * rotation * (steps + 1j * steps[:, None]).ravel()
        positions = ((pixels @ (1, 1j))[:, None] + offsets).astype(np.complex64)
        cells = cv2.remap(field, positions[..., None].view(np.float32), None, cv2.INTER_LINEAR)
        phases = np.tile([1 / rotation, 1 / rotation**2], len(offsets)).astype(np.complex64)
        return normalize_rows((cells.reshape(len(pixels), -1).view(np.complex64) * phases).view(np.float32))

    def extract_dense_descriptors(self, field: Array, stride: int) -> Array:
        """The descriptors of every `stride`-th pixel, as rows × columns × dimension."""
        radius, step = self.radius_pixels, self.cell_size_pixels
        padded = cv2.copyMakeBorder(field, radius, radius, radius, radius, cv2.BORDER_CONSTANT)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1, 2 * radius + 1, 4))
        cells = windows[::stride, ::stride, 0, ::step, ::step]
        return normalize_rows(cells.reshape(*cells.shape[:2], -1))

    def describe_patches(self, patches: Array) -> Array:
        """The descriptor at the center of each square patch. Patches need a margin around the outermost cells."""
        patch_count, size, _ = patches.shape
        fields = self.compute_field(patches.reshape(-1, size)).reshape(patch_count, size, size, -1)
        cells = slice(size // 2 - self.radius_pixels, size // 2 + self.radius_pixels + 1, self.cell_size_pixels)
        return normalize_rows(fields[:, cells, cells].reshape(patch_count, -1))


def compute_log_intensity(image: Array) -> Array:
    return cv2.GaussianBlur(np.log(image + np.float32(INTENSITY_OFFSET)), (0, 0), SMOOTHING_SIGMA_PIXELS)


def normalize_rows(rows: Array) -> Array:
    return rows / (np.sqrt(np.einsum("...i,...i", rows, rows))[..., None] + 1e-3)
