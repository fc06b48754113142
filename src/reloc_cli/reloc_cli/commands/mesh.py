"""`reloc mesh`: the textured surface that training views are rendered from."""

import argparse
from dataclasses import replace
from pathlib import Path

from reloc_cli.cache_directory import open_cache_directory
from reloc_core.errors import RelocError
from reloc_core.io.outputs import Output, check_outputs
from reloc_core.runtime.command_line import MAX_SEED, check_range, list_input_paths
from reloc_core.runtime.terminal import print_line, print_note
from reloc_mapping.cache import Cache
from reloc_mapping.capture.checks.consistency import check_capture
from reloc_mapping.capture.formats import add_capture_arguments, read_capture_from_args
from reloc_mapping.model_files import check_mesh_file
from reloc_mapping.stages.preprocessing import preprocess_capture
from reloc_sim.io.glb import MESH_KIND


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_capture_arguments(parser)
    add_argument = parser.add_argument
    add_argument(
        "--out", type=Path, required=True, metavar="FILE.glb", help="the mesh to write, in the capture's frame"
    )
    add_argument(
        "--mesh",
        type=Path,
        metavar="FILE",
        help="your own PLY, OBJ or GLB to check, and to texture if it has no colours",
    )
    add_argument("--seed", type=int, default=0, help="for photos without poses (default: 0)")


def run_subcommand(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() != ".glb":
        raise RelocError(f"{args.out}: the mesh is written as binary glTF; give --out a file name that ends in .glb")
    inputs = list_input_paths(args, "out")
    check_outputs([Output(args.out, "--out", MESH_KIND)], inputs)
    check_range("--seed", args.seed, 0, MAX_SEED)
    if args.mesh:
        check_mesh_file(args.mesh)
    with open_cache_directory(args.out, inputs) as cache:
        capture = read_capture_from_args(args, cache.path)
        cache.protect_capture(capture)
        for note in capture.notes:
            print_note(note)
        check_capture(capture)
        from reloc_mapping.stages.training_data import reconstruct_surface
        from reloc_sim.io.mesh_file import save_glb

        stage_cache = Cache(cache.path)
        frames, origin = stage_cache.load_or_compute(preprocess_capture, capture, stage_cache)
        mesh = reconstruct_surface(frames, frames, args.mesh, origin, stage_cache).mesh
        save_glb(replace(mesh, vertices=mesh.vertices + origin), args.out)
    height, width = mesh.texture.shape[:2]
    print_line(f"Wrote {args.out}: {len(mesh.faces):,} triangles, with a texture of {width}×{height}")
