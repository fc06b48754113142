"""Reading a mesh from PLY, OBJ or glTF, and converting its materials and colors to a single texture."""

from io import BytesIO, StringIO
from pathlib import Path

import cv2
import numpy as np
import trimesh
from scipy.spatial import KDTree

from reloc_core.errors import RelocError
from reloc_core.geometry.mesh import Mesh
from reloc_core.io.input_file import check_file_size, read_file
from reloc_core.io.text_file import read_text
from reloc_core.poses import Array
from reloc_mapping.model_files import MAX_MESH_BYTES, check_mesh_file
from reloc_mapping.surface.meshing.atlas import pack_rectangles
from reloc_mapping.surface.meshing.gltf import load_gltf

MAX_FACE_COUNT = 4_000_000
MAX_TEXTURE_SIDE_TEXELS = 8192
BORDER_TEXELS = 4  # padding around each part's texture


def read_mesh(path: Path) -> Mesh:
    """Read the mesh at `path`, in the file's axes and units."""
    return merge_meshes(read_mesh_parts(path))


def read_mesh_parts(path: Path) -> list[Mesh]:
    """Read one mesh per material or object. A single-color part has a 1×1 texture."""
    check_mesh_file(path)
    try:
        parts = load_scene(path).dump()
        parts = [part for part in parts if isinstance(part, trimesh.Trimesh) and len(part.faces)]
        if sum(len(part.faces) for part in parts) > MAX_FACE_COUNT:
            raise RelocError(f"{path}: has more than {MAX_FACE_COUNT:,} triangles; simplify it")
        if any(len(part.faces) < part.metadata.get("_ply_raw", {}).get("face", {}).get("length", 0) for part in parts):
            raise RelocError(f"{path}: is truncated, with fewer faces than its header says; copy or export it again")
        if not all(np.isfinite(part.triangles).all() for part in parts):
            raise RelocError(f"{path}: has a vertex that is not a finite number; export it again")
        if not any(part.area > 0 for part in parts):
            raise RelocError(f"{path}: holds no triangles; if it is a point cloud, mesh it first")
        return [convert_to_textured_mesh(part) for part in parts]
    except RelocError:
        raise
    except Exception as error:  # trimesh's parsers raise arbitrary exception types for a corrupt file
        raise RelocError(f"{path}: a damaged mesh ({error}); export it again") from error


class SizeLimitedResolver(trimesh.resolvers.FilePathResolver):
    """Reads the buffers, materials and textures beside a mesh. trimesh discards errors, so `error` stores one."""

    error: RelocError | None = None

    def absolute(self, name: str) -> Path:
        path = super().absolute(name)
        try:
            if path.is_file():
                check_file_size(path, path.stat().st_size, MAX_MESH_BYTES, "a part of a mesh")
        except RelocError as error:
            self.error = error
            raise
        return path


def load_scene(path: Path) -> trimesh.Scene:
    resolver, suffix = SizeLimitedResolver(str(path)), path.suffix.lower()
    if suffix == ".obj":
        # Trimesh skips a line that has a tab.
        text = read_text(path, MAX_MESH_BYTES, "a mesh").replace("\t", " ")
        scene = trimesh.load_scene(StringIO(text), "obj", resolver, process=False)
    elif suffix == ".ply":
        scene = trimesh.load_scene(BytesIO(read_file(path, MAX_MESH_BYTES, "a mesh")), "ply", resolver, process=False)
    else:
        scene = load_gltf(path, resolver)
    if resolver.error:
        raise resolver.error
    return scene


def convert_to_textured_mesh(part: trimesh.Trimesh) -> Mesh:
    vertices, faces, visual = np.array(part.vertices), np.array(part.faces), part.visual
    if isinstance(visual, trimesh.visual.TextureVisuals):
        attribute_names = "baseColorTexture", "emissiveTexture", "image"
        texture_image = next(
            filter(None, (getattr(visual.material, attribute_name, None) for attribute_name in attribute_names)), None
        )
        # trimesh substitutes a single-color image for a missing texture.
        if (
            texture_image
            and visual.uv is not None
            and np.ptp(image := np.array(texture_image.convert("RGB")), axis=(0, 1)).any()
        ):
            return expand_tiled_texture(
                Mesh(vertices, faces, np.nan_to_num(visual.uv) * (1, -1) + (0, 1), image[..., ::-1])
            )
        colors = visual.vertex_attributes.get("color", [visual.material.main_color] * len(vertices))
        corner_colors = trimesh.visual.to_rgba(colors)[faces]
    else:
        corner_colors = (
            visual.face_colors[:, None].repeat(3, 1) if visual.kind == "face" else visual.vertex_colors[faces]
        )
    corner_colors = np.array(corner_colors)[..., 2::-1]
    if (corner_colors == corner_colors[0, 0]).all():
        return Mesh(vertices, faces, np.full((len(vertices), 2), 0.5), corner_colors[:1, :1].copy())
    return bake_corner_colors(vertices[faces], corner_colors)


def expand_tiled_texture(mesh: Mesh) -> Mesh:
    """Replicate a tiling texture as often as it repeats, so that `uv` lies in [0, 1]."""
    min_uv = np.floor(mesh.uv.min(axis=0) + 1e-3)
    column_count, row_count = np.maximum(np.ceil(mesh.uv.max(axis=0) - 1e-3) - min_uv, 1).astype(int)
    height, width = mesh.texture.shape[:2]
    size = min(width, MAX_TEXTURE_SIDE_TEXELS // column_count), min(height, MAX_TEXTURE_SIDE_TEXELS // row_count)
    texture = np.tile(cv2.resize(mesh.texture, size, interpolation=cv2.INTER_AREA), (row_count, column_count, 1))
    return Mesh(mesh.vertices, mesh.faces, (mesh.uv - min_uv) / (column_count, row_count), texture)


def bake_corner_colors(triangles: Array, colors: Array) -> Mesh:
    """Bake `colors` into 2×2 texels per face. Z-order keeps nearby faces in nearby texels, so mipmaps stay valid."""
    ranks = np.argsort(KDTree(triangles.mean(axis=1)).indices)
    x, y = (2 * sum((ranks >> (2 * bit + axis) & 1) << bit for bit in range(12)) for axis in (0, 1))
    texture = np.full((np.max(y) + 2, np.max(x) + 2, 3), colors.mean(axis=(0, 1)), np.uint8)
    a, b, c = colors.astype(np.int16).transpose(1, 0, 2)
    texture[y, x], texture[y, x + 1], texture[y + 1, x], texture[y + 1, x + 1] = a, b, c, np.clip(b + c - a, 0, 255)
    uv = (np.stack([x, y], axis=1)[:, None] + [(0.5, 0.5), (1.5, 0.5), (0.5, 1.5)]) / texture.shape[1::-1]
    return Mesh(triangles.reshape(-1, 3), np.arange(3 * len(ranks)).reshape(-1, 3), uv.reshape(-1, 2), texture)


def merge_meshes(parts: list[Mesh]) -> Mesh:
    """Merge `parts` into one mesh, packing their textures and downscaling them to fit MAX_TEXTURE_SIDE_TEXELS."""
    if len(parts) == 1:
        return parts[0]
    sizes: Array = np.array([part.texture.shape[1::-1] for part in parts])
    while True:
        offsets = pack_rectangles(sizes + 2 * BORDER_TEXELS)
        texture_size = (offsets + sizes + 2 * BORDER_TEXELS).max(axis=0)
        if texture_size.max() <= MAX_TEXTURE_SIDE_TEXELS or sizes.max() == 1:
            break
        sizes = np.maximum(sizes * 9 // 10, 1)
    texture, uv = np.zeros((*texture_size[::-1], 3), np.uint8), []
    for part, (x, y), part_size in zip(parts, offsets, sizes, strict=True):
        part_texture = cv2.resize(part.texture, part_size, interpolation=cv2.INTER_AREA)
        part_texture = cv2.copyMakeBorder(
            part_texture, BORDER_TEXELS, BORDER_TEXELS, BORDER_TEXELS, BORDER_TEXELS, cv2.BORDER_REPLICATE
        )
        texture[y : y + part_texture.shape[0], x : x + part_texture.shape[1]] = part_texture
        uv.append((part.uv * part_size + (x + BORDER_TEXELS, y + BORDER_TEXELS)) / texture_size)
    vertex_offsets = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [part.faces + vertex_offset for part, vertex_offset in zip(parts, vertex_offsets, strict=False)]
    return Mesh(np.concatenate([part.vertices for part in parts]), np.concatenate(faces), np.concatenate(uv), texture)
