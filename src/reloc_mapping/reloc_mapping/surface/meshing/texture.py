"""Texturing a surface: each face is assigned a source image by view quality."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from scipy import sparse
from scipy.ndimage import median_filter

from reloc_core.errors import RelocError
from reloc_core.geometry.mesh import Mesh
from reloc_core.imaging.images import convert_to_gray
from reloc_core.poses import Array, invert_pose, transform_points
from reloc_mapping.capture.frame import Frame
from reloc_mapping.multiview.depth_maps import downscale_camera, read_resized_image, resize_depth
from reloc_mapping.parallel import map_in_threads
from reloc_mapping.surface.meshing.atlas import TextureAtlas
from reloc_mapping.surface.meshing.geometry import MeshGeometry

IMAGE_SIDE_PIXELS = 1024
MAX_FACE_ANGLE_RADIANS = 1 / 14  # subtended at the nearest camera
MAX_ADDED_FACE_COUNT = 40_000
MIN_QUALITY_RATIO = 0.6  # to a face's best quality. A value below 1 needs far fewer images, and so fewer seams
LOG_COLOR_OUTLIER_SCALE = 0.25  # the log color error that halves a view's quality
NOT_VISIBLE_MESSAGE = "no photo shows the mesh; check that the mesh and the poses are in the same frame"


@dataclass(frozen=True)
class FaceVisibility:
    """The faces that are visible in one image."""

    faces: Array
    quality: Array
    log_colors: Array  # in log space, exposure is an additive offset
    log_detail: Array


def texture_surface(surface: MeshGeometry, frames: list[Frame]) -> Mesh:
    """Texture `surface` from `frames`, and remove the faces that are visible in none of them."""
    surface = subdivide_large_faces(surface, frames)
    # The first frame builds the ray casting scene, which the threads then share.
    compute_visibility = partial(compute_face_visibility, surface)
    visibilities = [compute_visibility(frames[0]), *map_in_threads(compute_visibility, frames[1:])]
    log_colors, exposures = fit_values_and_offsets(
        len(surface.faces), visibilities, [visibility.log_colors for visibility in visibilities]
    )
    for visibility, exposure in zip(visibilities, exposures, strict=True):
        # A color that is an outlier among the images is a reflection, or an occluder that the surface lacks.
        color_errors = np.abs(visibility.log_colors - exposure - log_colors[visibility.faces]).mean(axis=1)
        visibility.quality[:] = smooth_quality(
            surface, visibility.faces, visibility.quality / (1 + (color_errors / LOG_COLOR_OUTLIER_SCALE) ** 4)
        )
    log_colors = fit_values_and_offsets(
        len(surface.faces), visibilities, [visibility.log_colors for visibility in visibilities]
    )[0]
    face_image_indices = assign_source_images(len(surface.faces), visibilities)
    if (face_image_indices < 0).all():
        raise RelocError(NOT_VISIBLE_MESSAGE)
    cameras = [downscale_camera(frame.camera, IMAGE_SIDE_PIXELS) for frame in frames]
    atlas = TextureAtlas(surface, face_image_indices, cameras, [frame.map_from_camera for frame in frames])

    def read_compensated_image(index: int) -> Array:
        frame, camera, visibility = frames[index], cameras[index], visibilities[index]
        centers = transform_points(invert_pose(frame.map_from_camera), surface.centers[visibility.faces])
        corrections = log_colors[visibility.faces] - visibility.log_colors
        return compensate_exposure(read_resized_image(frame, camera), camera.project_points(centers), corrections)

    used_indices = np.unique(face_image_indices[face_image_indices >= 0]).tolist()
    for index, image in zip(used_indices, map_in_threads(read_compensated_image, used_indices)):
        atlas.fill_charts(index, image)
    return atlas.mesh


def subdivide_large_faces(surface: MeshGeometry, frames: list[Frame]) -> MeshGeometry:
    """Subdivide large faces: texture mapping is affine and projection is not, and a face must fit in one image."""
    depths = np.array(
        [surface.render_depth(frame.camera.resize_intrinsics(16, 12), frame.map_from_camera) for frame in frames]
    )
    if not depths.any():
        raise RelocError(NOT_VISIBLE_MESSAGE)
    camera_positions, min_distance = (
        np.array([frame.map_from_camera[:3, 3] for frame in frames]),
        np.median(depths[depths > 0]) / 2,
    )
    max_angle, result = (
        MAX_FACE_ANGLE_RADIANS,
        surface.subdivide_faces(camera_positions, MAX_FACE_ANGLE_RADIANS, min_distance),
    )
    while (excess_ratio := (len(result.faces) - len(surface.faces)) / MAX_ADDED_FACE_COUNT) > 1:
        max_angle *= 1.1 * excess_ratio**0.35
        result = surface.subdivide_faces(camera_positions, max_angle, min_distance)
    return result


def compute_face_visibility(surface: MeshGeometry, frame: Frame) -> FaceVisibility:
    camera, camera_position = downscale_camera(frame.camera, 320), frame.map_from_camera[:3, 3]
    camera_from_map = invert_pose(frame.map_from_camera)
    a, b, c = camera.is_in_frustum(transform_points(camera_from_map, surface.vertices), margin=-0.5)[surface.faces.T]
    faces = np.flatnonzero(a & b & c)
    rays = surface.centers[faces] - camera_position
    distance = np.linalg.norm(rays, axis=1)
    cosine = -np.einsum("ij,ij->i", rays, surface.area_vectors[faces]) / distance / surface.areas[faces]
    visible_mask = cosine > -0.5  # a slightly back-facing face is better textured than left as a hole
    visible_mask[visible_mask] = ~surface.test_occlusions(camera_position, 0.98 * rays[visible_mask])
    faces, distance, cosine = faces[visible_mask], distance[visible_mask], cosine[visible_mask]

    image = read_resized_image(frame, camera)
    edges = np.abs(cv2.Laplacian(convert_to_gray(image), cv2.CV_32F, ksize=3))
    centers = transform_points(camera_from_map, surface.centers[faces])
    x, y = np.clip(camera.project_points(centers), 0, np.subtract(camera.size, 1)).T
    pixel_indices = np.rint(y).astype(int), np.rint(x).astype(int)
    log_colors = np.log(cv2.blur(image, (5, 5))[pixel_indices] + np.float32(8))
    log_detail = np.log(cv2.blur(edges, (9, 9))[pixel_indices] + 4) - log_colors.mean(axis=1)
    quality = np.maximum(cosine, 0.02) ** 0.7 * frame.camera.focal_length / distance
    if frame.depth_path:  # where the frame's depth disagrees, the image may show another surface
        quality[np.abs(resize_depth(frame.read_depth(), camera.size)[pixel_indices] / centers[:, 2] - 1) > 0.05] *= 0.3
    if frame.mask_path:
        quality[~frame.read_mask(camera.size)[pixel_indices]] *= 1e-3
    return FaceVisibility(faces.astype(np.int32), quality.astype(np.float32), log_colors, log_detail[:, None])


def fit_values_and_offsets(
    face_count: int, visibilities: list[FaceVisibility], values: list[Array]
) -> tuple[Array, Array]:
    """Fit a value per face and an offset per image, whose sums approximate `values` by weighted least squares."""
    offsets = np.zeros((len(values), values[0].shape[1]), np.float32)
    row_offsets = np.cumsum([0, *(len(visibility.faces) for visibility in visibilities)])
    faces = np.concatenate([visibility.faces for visibility in visibilities])
    quality = np.concatenate([visibility.quality for visibility in visibilities])
    weights = sparse.csr_matrix((quality, faces, row_offsets), (len(values), face_count))
    face_sums, image_sums = np.zeros((face_count, offsets.shape[1]), np.float32), np.zeros_like(offsets)
    for index, (visibility, value) in enumerate(zip(visibilities, values, strict=True)):
        face_sums[visibility.faces] += visibility.quality[:, None] * value
        image_sums[index] = visibility.quality @ value
    face_weights, image_weights = (np.asarray(weights.sum(axis)).reshape(-1, 1) + 1e-20 for axis in (0, 1))
    for _ in range(15):
        face_values = (face_sums - weights.T @ offsets) / face_weights
        offsets = (image_sums - weights @ face_values) / image_weights
    return face_values, offsets


def smooth_quality(surface: MeshGeometry, faces: Array, quality: Array) -> Array:
    """Average `quality` over adjacent faces, so that it is smooth and decreases near image borders and occlusions."""
    adjacency = surface.adjacency[faces]
    averaging_matrix = sparse.diags(1 / (adjacency @ np.ones(adjacency.shape[1], np.float32))) @ adjacency[:, faces]
    for _ in range(6):
        quality = averaging_matrix @ quality
    return quality


def assign_source_images(face_count: int, visibilities: list[FaceVisibility]) -> Array:
    """Return each face's image index, or -1. An image with less detail than adjacent frames counts as blurred."""
    log_detail = fit_values_and_offsets(
        face_count, visibilities, [visibility.log_detail for visibility in visibilities]
    )[1][:, 0]
    sharpness_factors = np.exp(np.clip(2 * (log_detail - median_filter(log_detail, 7, mode="mirror")), -1, 0.2))
    qualities = [
        visibility.quality * sharpness for visibility, sharpness in zip(visibilities, sharpness_factors, strict=True)
    ]
    best_quality = np.zeros(face_count, np.float32)
    for visibility, quality in zip(visibilities, qualities, strict=True):
        best_quality[visibility.faces] = np.maximum(best_quality[visibility.faces], quality)
    eligible_faces = [
        visibility.faces[quality >= MIN_QUALITY_RATIO * best_quality[visibility.faces]]
        for visibility, quality in zip(visibilities, qualities, strict=True)
    ]
    face_image_indices = np.full(face_count, -1)
    while any(len(faces) for faces in eligible_faces):
        index = int(np.argmax([len(faces) for faces in eligible_faces]))
        face_image_indices[eligible_faces[index]] = index
        eligible_faces = [faces[face_image_indices[faces] < 0] for faces in eligible_faces]
    return face_image_indices


def compensate_exposure(image: Array, pixels: Array, corrections: Array) -> Array:
    """Multiply `image` by a smooth gain that applies the log color `corrections` at `pixels`, to hide seams."""
    height, width = image.shape[:2]
    cell_size = max(width, height) / 32
    row_count, column_count = int(np.ceil(height / cell_size)), int(np.ceil(width / cell_size))
    x, y = (
        np.clip(pixels * (column_count / width, row_count / height), 0, (column_count - 1, row_count - 1)).astype(int).T
    )
    sums = np.zeros((row_count, column_count, 4), np.float32)
    np.add.at(sums, (y, x), np.column_stack([corrections, np.ones(len(x))]))
    sums = cv2.GaussianBlur(sums, (0, 0), 1.5) + 1e-3 * sums.mean(axis=(0, 1))
    gain = cv2.resize(np.exp(sums[..., :3] / sums[..., 3:]), (width, height))
    return np.clip((image + np.float32(8)) * gain - 7.5, 0, 255).astype(np.uint8)
