"""Renderers of a mesh from any pose: unlit texture color, and depth."""

from contextlib import AbstractContextManager
from importlib import import_module
from typing import Protocol

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.geometry.view import View
from reloc_core.poses import Array

# Each module has a context manager `opened(mesh, camera)`.
RENDERERS = {"embedded": "reloc_sim.renderers.embedded", "gazebo": "reloc_sim.renderers.gazebo"}
MAX_IMAGE_SIDE_PIXELS = 8192


class Renderer(Protocol):
    def render(self, map_from_camera: Array) -> View:
        """Background pixels are black, with depth 0. Back faces are never drawn."""


def open_renderer(name: str, mesh: Mesh, camera: Camera) -> AbstractContextManager[Renderer]:
    if name not in RENDERERS:
        raise RelocError(f"unknown renderer {name!r}; use one of {', '.join(RENDERERS)}")
    if not camera.is_pinhole:
        raise RelocError("the renderers do not support lens distortion; pass camera.pinhole()")
    if max(camera.size) > MAX_IMAGE_SIDE_PIXELS:
        raise RelocError(
            f"the renderers support at most {MAX_IMAGE_SIDE_PIXELS} pixels per side; "
            "use a camera with a lower resolution"
        )
    if not len(mesh.faces):
        raise RelocError("the mesh has no triangles, so there is nothing to render")
    return import_module(RENDERERS[name]).opened(mesh, camera)
