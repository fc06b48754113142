"""The container of binary glTF: a header, a JSON chunk with the document, then the binary chunks."""

import json
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from reloc_core.io.outputs import OutputKind

HEADER = struct.Struct("<4sIII4s")  # magic bytes, version, file size, first chunk's size, first chunk's type
MAX_RELOC_DOCUMENT_BYTES = 65_536


def split_glb(data: bytes) -> tuple[dict[str, Any], memoryview]:
    """The document and the remaining chunks."""
    magic_bytes, version, _, document_size, chunk_type = HEADER.unpack_from(data)
    if (magic_bytes, version, chunk_type) != (b"glTF", 2, b"JSON"):
        raise ValueError("no GLB 2 header")
    document_end = HEADER.size + document_size
    return json.loads(data[HEADER.size : document_end]), memoryview(data)[document_end:]


def join_glb(document: dict[str, Any], chunks: memoryview) -> bytes:
    encoded = json.dumps(document).encode()
    encoded += b" " * (-len(encoded) % 4)
    return HEADER.pack(b"glTF", 2, HEADER.size + len(encoded) + len(chunks), len(encoded), b"JSON") + encoded + chunks


def is_reloc_glb(path: Path) -> bool:
    """Whether the file is empty, or has the generator, mesh name and material that every release has written."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        data = stream.read(MAX_RELOC_DOCUMENT_BYTES)
    with suppress(ValueError, struct.error, RecursionError):
        match split_glb(data)[0]:
            case {
                "asset": {"generator": "https://github.com/mikedh/trimesh"},
                "meshes": [{"name": "mesh"}],
                "materials": [{"pbrMetallicRoughness": {"baseColorFactor": [0, 0, 0, 1]}, "emissiveTexture": _}],
            }:
                return True
    return not data


MESH_KIND = OutputKind("a mesh that reloc wrote", is_reloc_glb)
