"""Render the atrium and build its map, unless they exist."""

import argparse
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from reloc_core.errors import RelocError
from reloc_node.demo.installation import check_installation

DEFAULT_MAP = Path("out/atrium.reloc")
RELOC_COMMAND = "from reloc_cli.cli import main; raise SystemExit(main())"
RENDER_COMMAND = (  # SIGINT reaches this child process too, and must terminate it without a traceback
    "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL); from reloc_sim.atrium.__main__ import main; main()"
)


def make_scene(map_path: Path, seed: int = 0) -> Path:
    """Return the directory next to the map that contains capture/, medium/ and low/. Renders it if it is missing."""
    scene_directory = map_path.with_suffix("")
    if not scene_directory.exists():
        print(f"Rendering the atrium into {scene_directory}", flush=True)
        scene_directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".rendering-", dir=scene_directory.parent) as temporary_directory:
            run_python(
                "rendering the atrium", "-c", RENDER_COMMAND, f"{temporary_directory}/scene", "--seed", str(seed)
            )
            Path(temporary_directory, "scene").rename(scene_directory)
    return scene_directory


def make_map(map_path: Path, seed: int = 0) -> None:
    if not map_path.exists():
        capture_directory = make_scene(map_path, seed) / "capture"
        print(f"Building {map_path}, which takes some minutes", flush=True)
        run_python("building the map", "-c", RELOC_COMMAND, "build", str(capture_directory), "--out", str(map_path))


def run_python(description: str, *arguments: str) -> None:
    """Run Python in a subprocess, so that this package does not import torch and the memory is released afterwards."""
    with subprocess.Popen([sys.executable, *arguments]) as process:
        try:
            exit_status = process.wait()
        except KeyboardInterrupt:
            process.terminate()
            process.wait()
            raise
    if exit_status:
        raise RelocError(f"{description} failed; see above")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--map", type=Path, default=DEFAULT_MAP, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="the atrium's random seed")
    parser.add_argument("--check", metavar="RENDERER", help="only check that the build and this renderer can run")
    parser.add_argument("--ros-args", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.check:
        return run_and_report_errors(lambda: check_installation(args.check, needs_build=not args.map.exists()))
    return run_and_report_errors(lambda: make_map(args.map, args.seed))


def run_and_report_errors(function: Callable[[], None]) -> int:
    """Call `function` and return the exit status: 0, 1 after printing a RelocError, or 130 on SIGINT or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        function()
    except RelocError as error:
        print(f"reloc: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
