"""One self-contained HTML page on a map, and how well it locates images whose true poses are known."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from reloc_core.io.files import write_atomically
from reloc_core.map.container import Map
from reloc_core.runtime.terminal import escape_text
from reloc_mapping.evaluation.metrics import EvaluationSample
from reloc_mapping.evaluation.report.report_data import build_report_data
from reloc_mapping.evaluation.report.worst_frames import WorstFrameImages


def write_report(
    path: Path,
    map: Map,
    samples: list[EvaluationSample],
    title: str,
    unscored_count: int = 0,
    worst_images: WorstFrameImages | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write the report to `path`. With no `samples`, it shows the map alone, with its stored held-out metrics.

    `notes` are lines of the command's output. User-supplied text is embedded only as JSON, and inserted only as text.
    """
    report_data = build_report_data(map, samples, unscored_count, worst_images)
    report_data |= {"title": escape_text(title), "notes": [escape_text(note) for note in notes]}
    report_json = json.dumps(report_data, allow_nan=False, separators=(",", ":"))
    page, script = (files(__name__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.js"))
    with write_atomically(path) as stream:
        stream.write(
            page.replace("/*SCRIPT*/", script).replace("/*DATA*/", report_json.replace("<", "\\u003c")).encode()
        )
