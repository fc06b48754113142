"""Check that this Python can build the atrium's map and render the simulated robot's images."""

from importlib.util import find_spec

from reloc_core.errors import RelocError

# Both lists are from the `mapping` extra.
RENDERING_MODULES = ("moderngl", "trimesh")
BUILD_MODULES = (
    "lzfse",
    "matplotlib",
    "onnx",
    "onnx_ir",
    "onnxscript",
    "open3d",
    "pycolmap",
    "safetensors",
    "torch",
    "tqdm",
)


def check_installation(renderer: str, needs_build: bool) -> None:
    """Raise one RelocError that lists everything that is missing."""
    modules = RENDERING_MODULES + (BUILD_MODULES if needs_build else ())
    missing = [name for name in modules if not find_spec(name)]
    problems = [f"missing Python modules: {', '.join(missing)}; run `make setup`"] if missing else []
    if not set(missing) & set(RENDERING_MODULES):
        for name in dict.fromkeys([renderer, "embedded"] if needs_build else [renderer]):  # The build uses embedded.
            try:
                check_renderer(name)
            except RelocError as error:
                problems.append(str(error))
    if problems:
        raise RelocError(". ".join(problems))


def check_renderer(name: str) -> None:
    # Imported here because they need RENDERING_MODULES.
    from reloc_sim.renderers import RENDERERS, embedded
    from reloc_sim.renderers.gazebo.installation import find_gazebo

    if name not in RENDERERS:
        raise RelocError(f"renderer must be one of {', '.join(RENDERERS)}, not {name!r}")
    if name == "gazebo":
        find_gazebo()
    elif name == "embedded":
        embedded.create_context().release()
