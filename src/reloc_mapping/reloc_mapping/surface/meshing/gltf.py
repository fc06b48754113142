"""Loading glTF with what trimesh omits: linear colors, texture coordinate sets and KHR_texture_transform."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from trimesh.visual.color import linear_to_srgb, to_rgba

from reloc_core.io.input_file import read_file
from reloc_core.io.text_file import read_text
from reloc_core.poses import Array
from reloc_mapping.model_files import MAX_MESH_BYTES
from reloc_sim.io.glb import join_glb, split_glb


def load_gltf(path: Path, resolver: trimesh.resolvers.Resolver) -> trimesh.Scene:
    """A scene whose colors are sRGB, and whose texture coordinates are those of the color texture, transformed."""
    if path.suffix.lower() == ".glb":
        document, chunks = split_glb(read_file(path, MAX_MESH_BYTES, "a mesh"))
        materials = prepare_materials(document)
        scene = trimesh.load_scene(BytesIO(join_glb(document, chunks)), "glb", resolver, process=False)
    else:
        document = json.loads(read_text(path, MAX_MESH_BYTES, "a mesh"))
        materials = prepare_materials(document)
        scene = trimesh.load_scene(BytesIO(json.dumps(document).encode()), "gltf", resolver, process=False)
    for geometry in scene.geometry.values():
        if isinstance(geometry, trimesh.Trimesh):
            visual, material = geometry.visual, materials[int(geometry.visual.material.name)]
            if visual.uv is not None:
                visual.uv = transform_uv(visual.uv, get_texture_transform(material))
            factor = material.get("pbrMetallicRoughness", {}).get("baseColorFactor", [1, 1, 1])
            uniform_colors = np.tile(np.array(factor, float), (len(geometry.vertices), 1))
            linear_colors = visual.vertex_attributes.get("color", uniform_colors)
            visual.vertex_attributes["color"] = to_rgba(linear_to_srgb(linear_colors[:, :3]))
    return scene


def prepare_materials(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Edit `document` for trimesh, and return its materials, each now named by its index.

    trimesh reads only TEXCOORD_0, and rounds the vertex colors of a primitive without a material to 8 linear bits.
    """
    materials = document.setdefault("materials", [])
    materials.append({})
    for index, material in enumerate(materials):
        material["name"] = str(index)
    for mesh in document.get("meshes", []):
        for primitive in mesh["primitives"]:
            material = materials[primitive.setdefault("material", len(materials) - 1)]
            set_index = get_texture_transform(material)["texCoord"]
            if (accessor := primitive["attributes"].get(f"TEXCOORD_{set_index}")) is not None:
                primitive["attributes"]["TEXCOORD_0"] = accessor
    return materials


def get_texture_transform(material: dict[str, Any]) -> dict[str, Any]:
    """The fields of KHR_texture_transform, with their defaults, for the texture that colors `material`."""
    texture_info = (
        material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {}).get("diffuseTexture")
        or material.get("pbrMetallicRoughness", {}).get("baseColorTexture")
        or material.get("emissiveTexture", {})
    )
    defaults = {"offset": (0, 0), "rotation": 0, "scale": (1, 1), "texCoord": texture_info.get("texCoord", 0)}
    return defaults | texture_info.get("extensions", {}).get("KHR_texture_transform", {})


def transform_uv(uv: Array, transform: dict[str, Any]) -> Array:
    """Scale, rotate and offset `uv`. trimesh's v runs up, and the transform is defined for glTF's, which runs down."""
    cosine, sine = np.cos(transform["rotation"]), np.sin(transform["rotation"])
    scaled = (uv * (1, -1) + (0, 1)) * transform["scale"]
    transformed = scaled @ np.array([[cosine, -sine], [sine, cosine]]) + transform["offset"]
    return transformed * (1, -1) + (0, 1)
