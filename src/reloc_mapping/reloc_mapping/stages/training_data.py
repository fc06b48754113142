"""The stages that make a network's training data: the mesh, and captured, rendered and translated examples."""

from dataclasses import dataclass
from pathlib import Path

from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.poses import Array
from reloc_core.runtime.terminal import print_note
from reloc_mapping.cache import Cache
from reloc_mapping.capture.frame import Frame
from reloc_mapping.learning.examples import TrainingExample, render_examples_at_poses
from reloc_mapping.learning.settings import BuildSettings
from reloc_mapping.mesh_views import load_views_with_mesh_depth
from reloc_mapping.multiview.depth_maps import store_depth
from reloc_mapping.multiview.keyframe_selection import select_keyframes

MAX_DEPTH_FOCAL_LENGTH_PIXELS = 600


@dataclass(frozen=True)
class Surface:
    frames: list[Frame]  # with depth
    mesh: Mesh

    def select_frames(self, frames: list[Frame]) -> list[Frame]:
        """Return `frames` with their depth."""
        names = {frame.name for frame in frames}
        return [frame for frame in self.frames if frame.name in names]


def reconstruct_surface(
    frames: list[Frame], texture_frames: list[Frame], user_mesh_path: Path | None, origin: Array, cache: Cache
) -> Surface:
    """The geometry comes from all `frames`, and the texture only from `texture_frames`.

    `origin` is the origin of the frames' poses in the coordinates of the user's mesh.
    """
    from reloc_mapping import surface  # Open3D takes seconds to import

    print_note(f"Reconstructing the surface from {len(frames)} frames")
    if user_mesh_path:
        mesh = surface.load_user_mesh(user_mesh_path, texture_frames, origin)
        return Surface(surface.render_depth_from_mesh(frames, mesh, cache), mesh)
    frames, texture_names = surface.estimate_depth(frames, cache), {frame.name for frame in texture_frames}
    return Surface(frames, surface.build_mesh(frames, [frame for frame in frames if frame.name in texture_names]))


def apply_mesh_depth(frames: list[Frame], keyframes: list[Frame], mesh: Mesh, cache: Cache) -> list[Frame]:
    """Return all keyframes among `frames`, with the depth of `mesh` or, in its holes, that of `keyframes`."""
    selected_frames = cache.load_or_compute(select_keyframes, frames).frames
    keyframes = list({frame.name: frame for frame in (*selected_frames, *keyframes)}.values())
    views = load_views_with_mesh_depth(mesh, keyframes, MAX_DEPTH_FOCAL_LENGTH_PIXELS)
    return [store_depth(frame, view.depth, cache) for frame, view in views]


def translate_rendered_examples(
    rendered: list[TrainingExample],
    captured: list[TrainingExample],
    mesh: Mesh,
    camera: Camera,
    settings: BuildSettings,
) -> list[TrainingExample]:
    """Train a translator from the rendered to the captured domain, and apply it to `rendered`."""
    from reloc_mapping.learning.translation import train_translator, translate_examples  # imports torch

    paired_renders = render_examples_at_poses([example.map_from_camera for example in captured], mesh, camera, settings)
    return translate_examples(rendered, train_translator(captured, paired_renders, rendered, settings))
