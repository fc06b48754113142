"""python -m reloc_sim.atrium DIRECTORY"""

import sys
from pathlib import Path

from reloc_core.io.outputs import Output, check_outputs
from reloc_core.runtime.command_line import MAX_RENDER_SEED, ArgumentParser, check_range, run_command
from reloc_sim.atrium import list_outputs, write_atrium, write_small_atrium
from reloc_sim.io.glb import MESH_KIND
from reloc_sim.io.mesh_file import save_glb


def generate_atrium() -> None:
    parser = ArgumentParser(prog="python -m reloc_sim.atrium", description="Generate the atrium's data set.")
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="receives capture/, medium/ and low/")
    parser.add_argument("--seed", type=int, default=0, help="changes the layout and every texture (default: 0)")
    parser.add_argument("--small", action="store_true", help="an 8 × 7 × 4 m atrium, with fewer and smaller images")
    parser.add_argument("--mesh", type=Path, metavar="FILE.glb", help="also save the ground-truth mesh")
    args = parser.parse_args()
    check_range("--seed", args.seed, 0, MAX_RENDER_SEED)
    check_outputs([*list_outputs(args.directory), Output(args.mesh, "--mesh", MESH_KIND)])
    mesh = (write_small_atrium if args.small else write_atrium)(args.directory, args.seed)
    if args.mesh:
        save_glb(mesh, args.mesh)


def main() -> None:
    if exit_status := run_command("atrium", generate_atrium):
        sys.exit(exit_status)


if __name__ == "__main__":
    main()
