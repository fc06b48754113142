"""Finding and checking mesh and weight files, before the libraries that read them take seconds to import."""

import os
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.io.input_file import check_file_size

MESH_SUFFIXES = ".ply", ".obj", ".glb", ".gltf"
MAX_MESH_BYTES = 1_000_000_000  # An OBJ of 4 million textured triangles has about 500 MB.
MAX_WEIGHTS_BYTES = 2_000_000_000  # A VGG16 checkpoint with Adam's state has 1.7 GB.
HUB_PREFIX, HUB_FILE_NAME = "hf:", "model.safetensors"


def check_mesh_file(path: Path) -> None:
    if not path.is_file():
        raise RelocError(f"{path}: no such file; check the path")
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise RelocError(f"{path}: not a mesh that reloc reads; export it as PLY, OBJ or GLB")
    check_file_size(path, path.stat().st_size, MAX_MESH_BYTES, "a mesh")


def find_weights_file(source: str) -> Path:
    """Return the path for the --init value `source`. It is downloaded only if it begins with `hf:`."""
    path = download_weights(source) if source.startswith(HUB_PREFIX) else Path(source)
    if not path.is_file():
        raise RelocError(f"{source}: no such file; give a map or weights, or {HUB_PREFIX}OWNER/NAME to download them")
    check_file_size(path, path.stat().st_size, MAX_WEIGHTS_BYTES, "weights")
    return path


def download_weights(source: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read at import; the request then names no other library
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source.removeprefix(HUB_PREFIX), HUB_FILE_NAME))
    except Exception as error:  # the hub and its HTTP client share no base class
        raise RelocError(
            f"{source}: cannot get its {HUB_FILE_NAME}; check the name and the network, or give a file"
        ) from error
