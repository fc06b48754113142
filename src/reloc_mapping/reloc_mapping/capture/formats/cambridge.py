"""Cambridge Landmarks: the poses of dataset_train.txt, with the cameras of the NVM file beside it."""

from pathlib import Path

from reloc_mapping.capture import Capture
from reloc_mapping.capture.file_discovery import find_entry
from reloc_mapping.capture.formats import nvm
from reloc_mapping.capture.options import CaptureOptions
from reloc_mapping.capture.parsing.image_records import (
    ImageRecord,
    build_capture,
    raise_missing_calibration,
    sort_records,
)
from reloc_mapping.capture.parsing.text_parsing import wrap_parse_errors
from reloc_mapping.capture.trajectory import make_name_keys
from reloc_mapping.tables import read_table

EXPECTED_ROW_FORMAT = "an image's name, then X Y Z W P Q R"


def find_source(path: Path, options: CaptureOptions) -> Path | None:
    return (
        path
        if path.name.lower() in ("dataset_train.txt", "dataset_test.txt")
        else find_entry(path, "dataset_train.txt")
    )


def read_source(path: Path, cache_directory: Path, options: CaptureOptions) -> Capture:
    nvm_path = nvm.find_source(path.parent, options)
    cameras = {_make_image_key(record.name): record.camera for record in nvm.read_records(nvm_path)} if nvm_path else {}
    default_camera, records = options.load_calibration(path.parent) or raise_missing_calibration, []
    table = read_table(path, "x y z qw qx qy qz", ignore_header=True)
    for row, (name, values) in enumerate(zip(table.names, table.values.tolist())):
        with wrap_parse_errors(table.get_location(row), EXPECTED_ROW_FORMAT):
            records.append(
                ImageRecord(
                    name,
                    cameras.get(_make_image_key(name), default_camera),
                    nvm.make_camera_pose(values[:3], values[3:]),
                )
            )
    return build_capture(path, path.parent, sort_records(records), options, metric=True)


def _make_image_key(name: str) -> str:
    """The sequence and the frame: the NVM file names JPEGs where the data set has PNGs."""
    return make_name_keys(name)[-2:][0]
