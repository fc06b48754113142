"""Runs `reloc` on an 8 GB file of each kind, with 4 GB of address space. Each must fail with one line within 2 s."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from common import DATA_DIRECTORY, RELOC_EXECUTABLE, print_header, print_row

MAP_PATH = Path(__file__).parents[1] / "tests/format-2.reloc"
QUERY_DIRECTORY = DATA_DIRECTORY / "scenes/kitchen/query"
FILE_BYTES, ADDRESS_SPACE_BYTES, MAX_SECONDS = 8 * 10**9, 4 * 10**9, 2.0
BUILD_COMMAND = "build {directory} --out {output}"
# The file's name, its first bytes, and the command.
CASES = [
    ("a.jpg", b"\xff\xd8\xff", "locate {map} {file}"),
    ("a.mp4", b"", "locate {map} {file}"),
    ("a.mcap", b"\x89MCAP0\r\n", "locate {map} {file}"),
    ("a.bag", b"#ROSBAG V2.0\n", "locate {map} {file}"),
    ("a.db3", b"", "locate {map} {file}"),
    ("metadata.yaml", b"", "locate {map} {directory}"),
    ("a.reloc", b"RELOCMAP\x02", "info {file}"),
    ("camera.yaml", b"", "locate {map} {queries} --camera {file}"),
    ("truth.txt", b"", "eval {map} {queries} --truth {file}"),
    ("positions.csv", b"", "align {map} --out {output} --positions {file}"),
    ("trajectory.txt", b"", BUILD_COMMAND),
    ("transforms.json", b"{", BUILD_COMMAND),
    ("unrelated.json", b"{", BUILD_COMMAND),
    ("cameras.xml", b"<document><chunk>", BUILD_COMMAND),
    ("unrelated.xml", b"<a>", BUILD_COMMAND),
    ("model.nvm", b"NVM_V3\n", BUILD_COMMAND),
    ("images.txt", b"", BUILD_COMMAND),
    ("images.bin", b"", BUILD_COMMAND),
    ("a.png", b"\x89PNG", BUILD_COMMAND),
    ("a.ply", b"ply\n", "render {file} --out {output}"),
    ("a.glb", b"glTF", "build {queries} --out {output} --mesh {file}"),
    ("a.safetensors", b"", "build {queries} --out {output} --init {file}"),
]


def main() -> None:
    print_header("File", "Status", "Lines", "Time", "Message")
    has_failed = False
    for name, signature, command in CASES:
        with TemporaryDirectory() as root:
            (directory := Path(root, "input")).mkdir()
            (file := directory / name).write_bytes(signature)
            os.truncate(file, FILE_BYTES)  # sparse, so it takes no disk space
            if file.stem == "images":
                file.with_stem("cameras").touch()
            paths = {
                "map": MAP_PATH,
                "queries": QUERY_DIRECTORY,
                "file": file,
                "directory": directory,
                "output": Path(root, "out"),
            }
            arguments = [token.format(**paths) for token in command.split()]
            start_time = time.monotonic()
            process = subprocess.run(
                ["prlimit", f"--as={ADDRESS_SPACE_BYTES}", RELOC_EXECUTABLE, *arguments],
                capture_output=True,
                text=True,
            )
            seconds, lines = time.monotonic() - start_time, process.stderr.replace(f"{root}/", "").splitlines()
        print_row(name, process.returncode, len(lines), f"{seconds:.1f} s", lines[-1][:130] if lines else "")
        has_failed |= process.returncode != 1 or len(lines) != 1 or seconds > MAX_SECONDS
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
