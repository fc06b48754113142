"""Maps and a command runner for the tests of control points, markers and several captures."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from command_runner import run_cli
from reloc_core import Map
from reloc_core.poses import Similarity

SCRAMBLED_FROM_TRUE = Similarity(0.37, Rotation.from_rotvec([1, -2, 0.5]).as_matrix(), np.array([5.0, -3, 9]))


def load_released_map():
    """The small atrium, with z up. Of its 60 frames, the first 4 are keyframes."""
    path = Path(__file__).with_name("format-2.reloc")
    return Map.load(path).replace_layers(regressor=None, gallery=None, features=None)


def split_captures(source_map):
    """Two captures with the same names and stamps, and gaps in the frame ids. Each has two keyframes."""
    capture_indices, keyframes = np.arange(60) % 2, source_map.keyframes
    return replace(
        source_map,
        frame_ids=3 * np.arange(60) + 5,
        frame_names=[f"{index // 2:06}.jpg" for index in range(60)],
        frame_stamps=[float(index // 2) for index in range(60)],
        frame_capture_indices=capture_indices,
        info=source_map.info | {"added_captures": {"1": {"capture": "evening"}}},
    ).replace_layers(keyframes=replace(keyframes, ids=3 * keyframes.ids + 5, capture_indices=capture_indices[:4]))


def run_align(capsys, directory, true_map, *arguments):
    """Align a scrambled copy of `true_map`. Returns the map and the output, or None and standard error."""
    input_path, output_path = directory / "in.reloc", directory / "out.reloc"
    true_map.transform_frame(SCRAMBLED_FROM_TRUE, metric=False).save(input_path)
    output_path.unlink(missing_ok=True)
    status, output, error = run_cli(capsys, "align", input_path, "--out", output_path, *arguments)
    assert (output_path.exists(), error.count("reloc: ")) == (status == 0, status)
    return (None, error) if status else (Map.load(output_path), output)
