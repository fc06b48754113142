"""Time every subcommand on a small and a large input, start-up included, and print one table.

.venv/bin/python benchmarks/commands.py [COMMAND...] [--inputs small|large...]

small  the small atrium: 60 RGB-D frames and 20 queries at 320×240; `locate` gets one image, `render` makes 20 views
large  the kitchen: 125 RGB-D frames and 250 queries at 640×480; `render` makes 200 views

`build` makes an instant map. `study` trains one model on the captured frames, at `--effort quick`. It takes
minutes, so it gets the large input only if it is named. A COMMAND also selects the one that writes its input.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from common import DATA_DIRECTORY, RELOC_EXECUTABLE, create_parser, get_or_create_atrium, print_header, print_row
from resource_usage import measure_command

COMMAND_NAMES = ("help", "build", "locate", "eval", "info", "align", "mesh", "render", "study")  # in execution order
PREREQUISITES = {"locate": "build", "eval": "build", "info": "build", "align": "build", "render": "mesh"}
INPUT_NAMES = ("small", "large")
STUDY_FLAGS = ("--models", "points", "--sets", "captured", "--effort", "quick", "--views", "0")


def make_command_arguments(input_name, cache_directory, output_directory):
    """Return the arguments of `reloc` for each of COMMAND_NAMES."""
    if input_name == "small":
        scene = get_or_create_atrium(cache_directory, 0, is_small=True)
        query_directory, view_count = scene / "medium", 20
        locate_path = min((query_directory / "images").iterdir())
    else:
        scene = DATA_DIRECTORY / "scenes/kitchen"
        query_directory, view_count = scene / "query", 200
        locate_path = query_directory
    capture = scene / "capture"
    output_directory.mkdir()
    map_path, mesh_path = output_directory / "map.reloc", output_directory / "mesh.glb"
    return {
        "help": ["--help"],
        "build": ["build", capture, "--out", map_path, "--effort", "instant"],
        "locate": ["locate", map_path, locate_path],
        "eval": ["eval", map_path, query_directory],
        "info": ["info", map_path],
        "align": ["align", map_path, "--out", output_directory / "aligned.reloc", "--level"],
        "mesh": ["mesh", capture, "--out", mesh_path],
        "render": [
            "render",
            mesh_path,
            "--out",
            output_directory / "views",
            "--capture",
            capture,
            "--views",
            view_count,
        ],
        "study": ["study", scene, "--out", output_directory / "study.html", *STUDY_FLAGS],
    }


def time_command(arguments):
    if arguments is None:
        return "–"
    usage = measure_command([RELOC_EXECUTABLE, *arguments])
    return f"{usage.wall_seconds:.2f} / {usage.cpu_seconds:.2f} s"


def main():
    parser = create_parser(__doc__)
    add_argument = parser.add_argument
    add_argument("commands", nargs="*", choices=COMMAND_NAMES, metavar="COMMAND", help=", ".join(COMMAND_NAMES))
    add_argument("--inputs", nargs="+", choices=INPUT_NAMES, default=INPUT_NAMES, help="default: both")
    args = parser.parse_args()
    selected_names = {*args.commands, *map(PREREQUISITES.get, args.commands)} or COMMAND_NAMES
    with TemporaryDirectory() as directory:
        arguments_by_input = {
            name: make_command_arguments(name, args.work, Path(directory, name))
            for name in INPUT_NAMES
            if name in args.inputs
        }
        if "large" in arguments_by_input and not args.commands:
            del arguments_by_input["large"]["study"]
        print_header("Command", *(f"{name.capitalize()} input: wall / CPU time" for name in arguments_by_input))
        for name in COMMAND_NAMES:
            if name in selected_names:
                cells = [time_command(arguments.get(name)) for arguments in arguments_by_input.values()]
                print_row("`reloc --help`" if name == "help" else f"`reloc {name}`", *cells)


if __name__ == "__main__":
    main()
