"""Scene surface reconstruction: a depth map for each frame, and the textured mesh for rendering training views."""

from pathlib import Path

from reloc_core.geometry.mesh import Mesh
from reloc_core.poses import Array
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.capture.keyframe_selection import subsample_uniformly
from reloc_mapping.multiview import depth_maps
from reloc_mapping.surface.depth.registration import register_depth_maps
from reloc_mapping.surface.depth.stereo import compute_stereo_depth
from reloc_mapping.surface.meshing.fusion import fuse_depth_maps
from reloc_mapping.surface.meshing.geometry import MeshGeometry
from reloc_mapping.surface.meshing.mesh_file import merge_meshes, read_mesh_parts
from reloc_mapping.surface.meshing.mesh_validation import check_shape, check_texture
from reloc_mapping.surface.meshing.texture import texture_surface

MAX_FACE_COUNT = 80_000  # CPU rendering time is proportional to it
RAYCAST_SIDE_PIXELS = 400


def estimate_depth(frames: list[Frame], cache: Cache) -> list[Frame]:
    """Return `frames`, each with depth estimated from `frames` alone and stored in `cache`."""
    frames_with_depth = (
        [frame for frame in register_depth_maps(frames, cache) if frame.depth_path]
        if depth_maps.has_depth_sensor(frames)
        else compute_stereo_depth(frames, cache)
    )
    frames_by_name = {frame.name: frame for frame in frames_with_depth}
    if remaining_frames := [frame for frame in frames if frame.name not in frames_by_name]:
        frames_by_name |= {
            frame.name: frame for frame in _raycast_depth(remaining_frames, fuse_depth_maps(frames_with_depth), cache)
        }
    return [frames_by_name[frame.name] for frame in frames]


def build_mesh(frames: list[Frame], texture_frames: list[Frame]) -> Mesh:
    """Fuse the depth maps of `frames` into a mesh, and texture it with the images of `texture_frames`."""
    return texture_surface(fuse_depth_maps(frames).decimate_faces(MAX_FACE_COUNT), texture_frames)


def load_user_mesh(path: Path, frames: list[Frame], origin: Array) -> Mesh:
    """Load the mesh at `path` and subtract `origin`, as from `frames`. A mesh without colors is textured from them.

    Raises RelocError unless it is aligned with `frames`, whose depth must be the captured one, not the mesh's.
    """
    parts = read_mesh_parts(path)
    mesh = merge_meshes(parts)
    surface = MeshGeometry(mesh.vertices - origin, mesh.faces)
    check_shape(path, surface, frames, origin)
    cameras = [
        (depth_maps.downscale_camera(frame.camera, 160), frame.map_from_camera)
        for frame in subsample_uniformly(frames, 100)
    ]
    if all(part.texture.shape[:2] == (1, 1) for part in parts):
        return texture_surface(surface.weld_vertices().decimate_faces(MAX_FACE_COUNT).orient_faces(cameras), frames)
    check_texture(path, mesh, surface, frames)
    return Mesh(surface.vertices, surface.orient_faces(cameras).faces, mesh.uv, mesh.texture)


def render_depth_from_mesh(frames: list[Frame], mesh: Mesh, cache: Cache) -> list[Frame]:
    """Return `frames` with their depth replaced by that of `mesh`."""
    return _raycast_depth(frames, MeshGeometry(mesh.vertices, mesh.faces), cache)


def _raycast_depth(frames: list[Frame], surface: MeshGeometry, cache: Cache) -> list[Frame]:
    def raycast_frame(frame: Frame) -> Frame:
        camera = depth_maps.downscale_camera(frame.camera, RAYCAST_SIDE_PIXELS)
        return depth_maps.store_depth(frame, surface.render_depth(camera, frame.map_from_camera), cache)

    return list(map(raycast_frame, frames))
