"""The embedded renderer: headless OpenGL, on a GPU or on Mesa's software rasterizer."""

from contextlib import closing, suppress
from importlib import import_module
from typing import Any

import cv2
import numpy as np

from reloc_core.errors import RelocError
from reloc_core.geometry.camera import Camera
from reloc_core.geometry.mesh import Mesh
from reloc_core.geometry.view import View
from reloc_core.poses import Array, invert_pose, make_pose
from reloc_sim.renderers.frustum_culling import MeshPatches

VERTEX_SHADER = """#version 330
uniform mat4 clip_from_mesh;
in vec3 position;
in vec2 corner_uv;
out vec2 uv;
void main() {
    gl_Position = clip_from_mesh * vec4(position, 1);
    uv = corner_uv;
}"""

# Deferred shading: the geometry pass stores texture coordinates and depth, and the color pass samples the texture once
# per pixel. A software rasterizer shades 4×4 blocks, so with small triangles one pass would sample most pixels often.
GEOMETRY_PASS_SHADER = """#version 330
in vec2 uv;
layout(location = 0) out vec4 footprint;
layout(location = 1) out vec4 uv_depth;
void main() {
    footprint = vec4(dFdx(uv), dFdy(uv));
    uv_depth = vec4(uv, (gl_FrontFacing ? 1.0 : -1.0) / gl_FragCoord.w, 0);
}"""

FULLSCREEN_VERTEX_SHADER = """#version 330
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }"""

# Anisotropic filtering with TAPS samples along the footprint's major axis: Mesa's implementation is many times slower.
COLOR_PASS_SHADER = """#version 330
uniform sampler2D atlas, footprints, uv_depths;
layout(location = 0) out vec4 color;
layout(location = 1) out float signed_depth;
const int TAPS = 3;
void main() {
    vec4 footprint = texelFetch(footprints, ivec2(gl_FragCoord.xy), 0);
    vec4 uv_depth = texelFetch(uv_depths, ivec2(gl_FragCoord.xy), 0);
    vec2 texture_size = vec2(textureSize(atlas, 0));
    float x_span = length(footprint.xy * texture_size), y_span = length(footprint.zw * texture_size);
    float major = max(x_span, y_span), minor = max(max(min(x_span, y_span), major / TAPS), 1.0);
    vec2 major_axis = x_span > y_span ? footprint.xy : footprint.zw;
    vec2 stride = major_axis * max(0.0, 1.0 - minor / max(major, 1.0)) / (TAPS - 1);
    vec4 sum = vec4(0);
    for (int tap = 0; tap < TAPS; tap++)
        sum += textureLod(atlas, uv_depth.xy + stride * (tap - 0.5 * (TAPS - 1)), log2(minor) - 0.5);
    color = uv_depth.z > 0 ? sum / TAPS : vec4(0);
    signed_depth = uv_depth.z;
}"""


class EmbeddedRenderer:
    """A back face occludes the geometry behind it, and is black with depth 0."""

    def __init__(self, mesh: Mesh, camera: Camera) -> None:
        self.camera, self._origin = camera, mesh.center
        vertices = mesh.vertices - self._origin  # float32 is too imprecise for UTM coordinates
        self._patches = MeshPatches(vertices, mesh.faces)
        self._clip_from_camera = make_projection_matrix(camera, mesh.near_plane)
        self._gl = gl = create_context()
        with gl:
            self._load_texture(mesh.texture)
            vertex_indices, element_indices = np.unique(self._patches.faces.ravel(), return_inverse=True)
            self._geometry_program = gl.program(vertex_shader=VERTEX_SHADER, fragment_shader=GEOMETRY_PASS_SHADER)
            attributes = gl.buffer(
                np.hstack([vertices[vertex_indices], mesh.uv[vertex_indices]]).astype("f4").tobytes()
            )
            layout = [(attributes, "3f 2f", "position", "corner_uv")]
            self._mesh_vertex_array = gl.vertex_array(
                self._geometry_program, layout, gl.buffer(element_indices.astype("u4").tobytes())
            )

            color_program = gl.program(vertex_shader=FULLSCREEN_VERTEX_SHADER, fragment_shader=COLOR_PASS_SHADER)
            self._fullscreen_vertex_array = gl.vertex_array(color_program, [])
            gbuffer_textures = [gl.texture(camera.size, 4, dtype="f4") for _ in range(2)]
            for texture_unit, (uniform_name, gbuffer_texture) in enumerate(
                zip(["footprints", "uv_depths"], gbuffer_textures, strict=True), start=1
            ):
                gbuffer_texture.use(texture_unit)
                color_program[uniform_name] = texture_unit
            self._gbuffer = gl.framebuffer(gbuffer_textures, gl.depth_renderbuffer(camera.size))
            self._output_framebuffer = gl.framebuffer(
                [gl.renderbuffer(camera.size), gl.renderbuffer(camera.size, 1, dtype="f4")]
            )
            gl.enable(gl.DEPTH_TEST)
            gl.front_face = "cw"  # the image's y axis points down, and OpenGL's points up

    def render(self, map_from_camera: Array) -> View:
        return self.render_with_backface_mask(map_from_camera)[0]

    def render_with_backface_mask(self, map_from_camera: Array) -> tuple[View, Array]:
        """Return the view and the mask of its pixels that show a back face."""
        mesh_from_camera = make_pose(map_from_camera[:3, :3], map_from_camera[:3, 3] - self._origin)
        clip_from_mesh = self._clip_from_camera @ invert_pose(mesh_from_camera)
        color = np.empty((self.camera.height, self.camera.width, 4), np.uint8)
        depth = np.empty(color.shape[:2], np.float32)
        with self._gl:
            self._gbuffer.use()
            self._gbuffer.clear()
            self._geometry_program["clip_from_mesh"] = tuple(clip_from_mesh.T.ravel())
            for first, count in self._patches.find_visible_ranges(clip_from_mesh):
                self._mesh_vertex_array.render(vertices=count, first=first)
            self._output_framebuffer.use()
            self._fullscreen_vertex_array.render(vertices=3)
            self._output_framebuffer.read_into(color, components=4)
            self._output_framebuffer.read_into(depth, components=1, attachment=1, dtype="f4")
        image = cv2.cvtColor(color, cv2.COLOR_BGRA2BGR)
        return View(self.camera, map_from_camera, image, np.maximum(depth, 0)), depth < 0

    def close(self) -> None:
        self._gl.release()

    def _load_texture(self, texture: Array) -> None:
        size = tuple(min(side, self._gl.info["GL_MAX_TEXTURE_SIZE"]) for side in texture.shape[1::-1])
        texels = cv2.cvtColor(cv2.resize(texture, size, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2BGRA)
        atlas = self._gl.texture(size, 4, texels)
        atlas.repeat_x = atlas.repeat_y = False
        atlas.build_mipmaps()
        atlas.use(0)


def opened(mesh: Mesh, camera: Camera) -> closing[EmbeddedRenderer]:
    return closing(EmbeddedRenderer(mesh, camera))


def create_context() -> Any:
    import moderngl  # Only rendering needs it installed.

    # Mesa exports its LLVM to the whole process. torch's triton, which training imports, has another LLVM version:
    # loaded after Mesa, it binds to Mesa's symbols and ends in a segmentation fault. Loaded first, both work.
    with suppress(ImportError):
        import_module("triton")
    # Versioned library names resolve without the development packages.
    settings: dict[str, Any] = {"backend": "egl", "libgl": "libGL.so.1", "libegl": "libEGL.so.1"}
    try:
        return moderngl.create_context(330, standalone=True, **settings)
    except Exception as error:  # moderngl raises no more specific exception type
        raise RelocError(
            f"cannot start OpenGL through EGL ({error}); install Mesa: apt install libegl1 libgl1 libgl1-mesa-dri"
        ) from error


def make_projection_matrix(camera: Camera, near: float) -> Array:
    """The matrix from the optical frame to OpenGL's clip space, with no far plane and the image's top row first."""
    width, height = camera.size
    return np.array(
        [
            [2 * camera.fx / width, 0, (2 * camera.cx + 1) / width - 1, 0],
            [0, 2 * camera.fy / height, (2 * camera.cy + 1) / height - 1, 0],
            [0, 0, 1, -2 * near],
            [0, 0, 1, 0],
        ]
    )
