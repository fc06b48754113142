"""The map without a network: `reloc build --effort instant`, and the first output of the default build."""

import cv2
import pytest

from reloc_cli.cli import main
from reloc_core import Localizer, RelocError
from reloc_core.imaging.images import read_image
from reloc_mapping.evaluation.metrics import EvaluationSample, compute_metrics
from subprocesses import run_python

PROGRAM_WITHOUT_TRAINING_LIBRARIES = """
import sys

class ImportBlocker:
    def find_spec(self, name, path, target=None):
        if name in ("torch", "open3d", "moderngl", "trimesh", "onnx", "matplotlib"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, ImportBlocker())
from reloc_cli.cli import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def instant_map(partial_capture_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("instant") / "instant.reloc"
    run_python(PROGRAM_WITHOUT_TRAINING_LIBRARIES, "build", partial_capture_path, "--out", path, "--effort", "instant")
    return path


def assert_command_fails(capsys, expected, *arguments):
    assert main(list(map(str, arguments))) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert expected in error


def test_instant_map_locates_covered_queries_and_rejects_mirrored_queries(instant_map, small_queries):
    localizer, camera = Localizer.load(instant_map), small_queries[0].camera
    images = [read_image(query.path) for query in small_queries]
    results = [localizer.locate(image, camera) for image in images]
    samples = [EvaluationSample("", query.truth, result) for query, result in zip(small_queries, results) if result.ok]
    metrics = compute_metrics(samples)
    assert len(samples) >= 6 and metrics["wrong"] == 0
    assert metrics["median_error"] < 0.01 and metrics["inside_95_ellipsoid"] >= 0.85
    assert not any(localizer.locate(cv2.flip(image, 1), camera).ok for image in images)
    assert sorted(path.name for path in instant_map.parent.iterdir()) == ["instant.reloc", "instant.reloc.html"]
    assert '"worst_images":["/9j/' in instant_map.with_suffix(".reloc.html").read_text("utf-8")  # a JPEG in Base64


def test_default_build_writes_identical_instant_map_and_reports_worker_error(
    instant_map, partial_capture_path, tmp_path, capfd
):
    """The worker process reads the invalid mesh, after the instant map is written."""
    (mesh_path := tmp_path / "bad.ply").write_text("no mesh")
    assert main(["build", str(partial_capture_path), "--out", str(tmp_path / "map"), "--mesh", str(mesh_path)]) == 1
    *_, last_note, error = capfd.readouterr().err.splitlines()
    assert last_note.startswith("Reconstructing the surface") and error.startswith(f"reloc: {mesh_path}: ")
    assert (tmp_path / "map").read_bytes() == instant_map.read_bytes()


@pytest.mark.parametrize(("method", "missing"), [("regressor", "network"), ("retrieval", "views for retrieval")])
def test_locate_names_missing_layer(instant_map, small_queries, capsys, method, missing):
    expected = f"{instant_map}: the map has no {missing}; build it again without --effort instant"
    assert_command_fails(capsys, expected, "locate", instant_map, small_queries[0].path, "--method", method)


def test_regress_names_missing_network(instant_map, small_queries):
    with pytest.raises(RelocError, match=r"\Athe map has no network; .*--effort instant.*\Z"):
        Localizer.load(instant_map).regress(read_image(small_queries[0].path))


def test_build_rejects_instant_map_as_init(instant_map, tmp_path, capsys):
    expected = f"{instant_map}: the map has no network"
    assert_command_fails(capsys, expected, "build", "unread", "--out", tmp_path / "map", "--init", instant_map)


@pytest.mark.parametrize(
    "options",
    [
        ["--views", "100"],
        ["--mesh", "scene.ply"],
        ["--renderer", "gazebo"],
        ["--model", "posenet"],
        ["--rounds", "2"],
        ["--translate"],
        ["--init", "weights.pt"],
    ],
    ids=lambda options: options[0],
)
def test_instant_build_rejects_training_options(tmp_path, capsys, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scene.ply").touch()
    expected = "--effort instant makes no mesh, views or network"
    assert_command_fails(capsys, expected, "build", "unread", "--out", "map", "--effort", "instant", *options)
