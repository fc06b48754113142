"""Meshes built directly from the glTF specification, so that no exporter shares an error with the reader."""

import json
import os

import cv2
import numpy as np
import pytest

from reloc_core import RelocError
from reloc_mapping.surface.meshing.mesh_file import read_mesh
from reloc_sim.io.glb import join_glb

POSITIONS = np.array([(0, 0, 0), (1, 0, 0), (0, 1, 0)], np.float32)
COMPONENT_TYPES = {"uint8": 5121, "uint16": 5123, "float32": 5126}


def write_gltf(path, attributes, material=None):
    """One triangle. Its buffer and texture are separate files, also for a GLB."""
    arrays = {"POSITION": POSITIONS} | attributes
    for index, array in enumerate(arrays.values()):
        path.with_name(f"{index}.bin").write_bytes(array.tobytes())
    path.with_name("texture.png").write_bytes(cv2.imencode(".png", np.eye(4, dtype=np.uint8) * 255)[1])
    primitive = {"attributes": {name: index for index, name in enumerate(arrays)}}
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive | ({} if material is None else {"material": 0})]}],
        "materials": [material or {}],
        "textures": [{"source": 0}],
        "images": [{"uri": "texture.png"}],
        "buffers": [],
        "bufferViews": [],
        "accessors": [],
    }
    for index, array in enumerate(arrays.values()):
        document["buffers"].append({"uri": f"{index}.bin", "byteLength": array.nbytes})
        document["bufferViews"].append({"buffer": index, "byteLength": array.nbytes})
        layout = {"componentType": COMPONENT_TYPES[array.dtype.name], "type": f"VEC{array.shape[1]}"}
        document["accessors"].append(layout | {"bufferView": index, "count": 3, "normalized": array.dtype.kind == "u"})
    path.write_bytes(join_glb(document, memoryview(b"")) if path.suffix == ".glb" else json.dumps(document).encode())
    return path


@pytest.mark.parametrize("name", ["a.gltf", "a.glb"])
@pytest.mark.parametrize("material", [None, {}])
@pytest.mark.parametrize(
    ("linear_color", "expected_rgb"),
    [
        (np.float32([0.2158, 0.0015, 1]), [128, 5, 255]),
        (np.uint16([14146, 99, 65535, 65535]), [128, 5, 255]),
        (np.uint8([55, 0, 255, 255]), [128, 0, 255]),
    ],
)
def test_read_mesh_converts_linear_vertex_colors(tmp_path, name, material, linear_color, expected_rgb):
    mesh = read_mesh(write_gltf(tmp_path / name, {"COLOR_0": np.tile(linear_color, (3, 1))}, material))
    assert mesh.texture[0, 0, ::-1].tolist() == expected_rgb


def test_read_mesh_converts_linear_base_color(tmp_path):
    material = {"pbrMetallicRoughness": {"baseColorFactor": [0.2158, 0.0015, 1, 1]}}
    assert read_mesh(write_gltf(tmp_path / "a.glb", {}, material)).texture[0, 0, ::-1].tolist() == [128, 5, 255]


@pytest.mark.parametrize(
    ("texture_info", "transform", "expected_uv"),
    [
        ({}, {"offset": [0.25, 0.5], "scale": [0.5, 0.25]}, [(0.25, 0.5), (0.75, 0.5), (0.25, 0.75)]),
        # The extension's own example, which selects the image's lower left quadrant.
        ({}, {"offset": [0, 1], "rotation": np.pi / 2, "scale": [0.5, 0.5]}, [(0, 1), (0, 0.5), (0.5, 1)]),
        ({"texCoord": 1}, {}, [(0, 0), (0.5, 0), (0, 0.5)]),
        ({}, {"texCoord": 1, "offset": [0.5, 0]}, [(0.5, 0), (1, 0), (0.5, 0.5)]),
    ],
)
def test_read_mesh_applies_texture_transform(tmp_path, texture_info, transform, expected_uv):
    texture_info = texture_info | {"index": 0, "extensions": {"KHR_texture_transform": transform}}
    attributes = {"TEXCOORD_0": POSITIONS[:, :2], "TEXCOORD_1": POSITIONS[:, :2] / 2}
    for material in ({"pbrMetallicRoughness": {"baseColorTexture": texture_info}}, {"emissiveTexture": texture_info}):
        mesh = read_mesh(write_gltf(tmp_path / "a.glb", attributes, material))
        np.testing.assert_allclose(mesh.uv, expected_uv, atol=1e-6)


@pytest.mark.parametrize("name", ["0.bin", "texture.png"])
def test_read_mesh_refuses_oversized_part(tmp_path, name):
    path = write_gltf(tmp_path / "a.gltf", {})
    os.truncate(tmp_path / name, 8 * 10**9)
    with pytest.raises(RelocError, match=f"{name}: is larger than the limit"):
        read_mesh(path)


def test_read_mesh_reads_path_that_is_not_utf_8(tmp_path):
    (directory := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    assert read_mesh(write_gltf(directory / "a.gltf", {})).vertices.tolist() == POSITIONS.tolist()
