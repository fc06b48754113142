"""Reading and writing the arrays of a map file, without migration or validation."""

import hashlib
import io

import numpy as np

from reloc_core.map.map_file import HEADER, MAGIC


def read_stored_arrays(path):
    return dict(np.load(io.BytesIO(path.read_bytes()[HEADER.size :])))


def encode_arrays(arrays):
    np.savez(body := io.BytesIO(), **arrays)
    return body.getvalue()


def write_map_file(path, version, body):
    path.write_bytes(HEADER.pack(MAGIC, version, hashlib.sha256(body).digest()) + body)
    return path
