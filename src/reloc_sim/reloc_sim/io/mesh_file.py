"""Writing a mesh as binary glTF."""

from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from reloc_core.geometry.mesh import Mesh
from reloc_core.io.files import write_atomically
from reloc_core.poses import Array, make_pose, normalize_vectors

MAX_ORIGIN_DISTANCE_DIAGONALS = 100  # a mesh farther from the origin is stored relative to its center


def save_glb(mesh: Mesh, path: Path) -> None:
    """Save `mesh` in the map frame's axes. The texture is emissive, since its colors include the scene's lighting.

    `glb.is_reloc_glb` recognizes the file by this material and mesh name.
    """
    # glTF's vertices are float32, but a node's translation is text, and keeps a UTM offset at full precision.
    origin = mesh.center if np.linalg.norm(mesh.center) > MAX_ORIGIN_DISTANCE_DIAGONALS * mesh.diagonal else np.zeros(3)
    texture_image = Image.fromarray(np.ascontiguousarray(mesh.texture[..., ::-1]))
    material = trimesh.visual.material.PBRMaterial(
        emissiveTexture=texture_image,
        emissiveFactor=[1.0, 1.0, 1.0],
        baseColorFactor=[0, 0, 0, 255],
        metallicFactor=1.0,  # a black metallic material reflects none of the viewer's lights
        roughnessFactor=1.0,
    )
    # Trimesh's v axis points up.
    visual = trimesh.visual.TextureVisuals(uv=mesh.uv * (1, -1) + (0, 1), material=material)
    geometry = trimesh.Trimesh(
        mesh.vertices - origin, mesh.faces, vertex_normals=compute_vertex_normals(mesh), visual=visual, process=False
    )
    scene = trimesh.Scene()
    scene.add_geometry(geometry, geom_name="mesh", transform=make_pose(np.eye(3), origin))
    with write_atomically(path) as stream:
        stream.write(trimesh.exchange.gltf.export_glb(scene, include_normals=True))


def compute_vertex_normals(mesh: Mesh) -> Array:
    """Area-weighted normals of unit length, as glTF requires. Gazebo renders a mesh without normals white."""
    normal_sums = np.zeros(mesh.vertices.shape)
    np.add.at(normal_sums, mesh.faces, mesh.compute_face_normals()[:, None])
    normal_sums[~normal_sums.any(axis=1)] = 0, 0, 1
    return normalize_vectors(normal_sums)
