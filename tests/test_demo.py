import re
import subprocess
import sys

from reloc_core.imaging.images import read_image


def test_demo_reuses_map_and_reports_errors(small_scene, small_map, tmp_path):
    (tmp_path / "atrium").mkdir()
    (tmp_path / "atrium/medium").symlink_to(small_scene / "query")
    (tmp_path / "atrium/low").symlink_to(small_scene / "low")
    (tmp_path / "atrium.reloc").symlink_to(small_map)
    command = [sys.executable, "-m", "reloc_node.demo", "--map", tmp_path / "atrium.reloc"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout
    assert "Building" not in output and "low coverage" in output
    assert float(re.search(r"medium coverage.*% +(\S+) cm", output)[1]) < 10
    assert read_image(tmp_path / "atrium.png").std() > 10


def test_atrium_map_runs_reloc_build_when_map_is_missing(tmp_path):
    (tmp_path / "atrium/capture").mkdir(parents=True)
    command = ["atrium_map", "--map", tmp_path / "atrium.reloc", "--ros-args", "-r", "__ns:=/robot"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 1 and f"reloc: {tmp_path}/atrium/capture" in process.stderr
    assert not (tmp_path / "atrium.reloc").exists()
