"""`reloc label`."""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, redirect_stderr
from io import StringIO
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from reloc_cli.commands.locate import (
    add_localization_arguments,
    list_localization_outputs,
    load_frontend,
    locate_queries,
)
from reloc_cli.frontend import Frontend
from reloc_core import Map, RelocError
from reloc_core.io.files import write_directory
from reloc_core.io.outputs import EMPTY_DIRECTORY, check_outputs
from reloc_core.poses import Array, invert_pose
from reloc_core.result import get_image_from_optical
from reloc_core.runtime.command_line import list_input_paths
from reloc_core.runtime.terminal import print_line, print_note
from reloc_mapping.capture.bags.paths import is_bag
from reloc_mapping.capture.file_discovery import VIDEO_SUFFIXES, format_name_list
from reloc_mapping.evaluation.queries import QueryImage, find_query_directory, list_query_names, read_queries
from reloc_mapping.evaluation.trajectory_output import TrajectoryEntry, record_trajectory
from reloc_mapping.labeling.output import VIDEO_SUFFIX, make_label_output, make_unused_path, write_photo, write_video
from reloc_mapping.labeling.places_file import read_places
from reloc_terrain.labels.labeler import Labeler, LocatedView
from reloc_terrain.labels.layout import LAYOUTS
from reloc_terrain.labels.places import GridPlaces, convert_places_to_grid
from reloc_terrain.labels.text import TextRenderer


class Frame(NamedTuple):
    """A located query without its pixels, which are read again once the whole sequence has its layout."""

    name: str
    source: Path
    is_photo: bool
    stamp: float
    orientation: int
    view: LocatedView | None  # None if the query was refused


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("map", type=Path, metavar="MAP", help="a map from `reloc terrain`")
    add_argument("paths", type=Path, nargs="+", metavar="PATH", help="a photo, a directory, a video or a bag")
    add_argument("--places", type=Path, required=True, metavar="FILE", help="GeoJSON points, or a CSV table")
    add_argument("--out", type=Path, required=True, metavar="PATH", help="a .jpg, .png or .mp4 file, or a directory")
    add_argument(
        "--layout", choices=LAYOUTS, default="offline", help="offline also uses later frames (default: offline)"
    )
    add_argument("--font", type=Path, metavar="FILE", help="a TrueType or OpenType font to try first")
    add_localization_arguments(parser)


def run_subcommand(args: argparse.Namespace) -> None:
    output = make_label_output(args.out)
    check_outputs([output, *list_localization_outputs(args)], list_input_paths(args, "out", "tum", "explain"))
    args.paths, is_directory = list(dict.fromkeys(args.paths)), output.kind is EMPTY_DIRECTORY
    video_flags = list_video_flags(args.paths)
    check_paths(args.paths, args.out, None if is_directory else video_flags)
    args.track |= all(video_flags)
    text_renderer, frontend = TextRenderer(args.font), load_frontend(args)
    if not frontend.map.is_terrain:
        raise RelocError(f"{args.map}: is not a terrain map, which reloc label needs; build one with `reloc terrain`")
    places = load_places(args.places, frontend.map)
    with record_trajectory(args.tum) as trajectory_entries:
        frames = list(locate_frames(frontend, trajectory_entries))
    refused_count = len(trajectory_entries) - sum(bool(frame.view) for frame in frames)
    if refused_count == len(trajectory_entries):
        raise RelocError(f"{args.out}: is not written, because no image was located; see the reasons above")
    with write_directory(args.out) if is_directory else nullcontext() as directory:
        indices = write_frames(Labeler(frontend.map, places, text_renderer, args.layout), frames, directory, args)
    names = [places.names[index] for index in sorted(indices)]
    if incomplete_names := [name for name in names if text_renderer.select_font(name)[1]]:
        print_note(f"No font has all characters of {format_name_list(incomplete_names)}; give one with --font")
    print_line(
        f"Wrote {args.out}: {len(indices)} of {len(places.names)} places labelled; "
        f"{refused_count} of {len(trajectory_entries)} images were refused and have no labels"
    )


def list_video_flags(paths: list[Path]) -> list[bool]:
    """For each file that `paths` name or contain, whether it is a video or a bag."""
    return [
        name.lower().endswith(VIDEO_SUFFIXES) or (name == path.name and is_bag(path))
        for path in paths
        for name in list_query_names([path])
    ]


def check_paths(paths: list[Path], output_path: Path, video_flags: list[bool] | None) -> None:
    """`video_flags` is None if `output_path` is a directory, which takes any inputs."""
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            raise RelocError(f"{path}: is no regular file, and has to be read twice; save it to a file")
        if path.is_dir() and output_path.resolve().is_relative_to(find_query_directory(path).resolve()):
            raise RelocError(f"{output_path}: is among the images of {path}; choose another --out")
    is_video = output_path.suffix.lower() == VIDEO_SUFFIX
    if video_flags not in (None, [is_video]):
        raise RelocError(
            f"{output_path}: takes exactly one {'video or bag' if is_video else 'photo'}; "
            "give --out a .jpg or .png file for a photo, an .mp4 file for a video, or a directory"
        )


def load_places(path: Path, map: Map) -> GridPlaces:
    assert map.datum
    places = read_places(path)
    try:
        grid_places = convert_places_to_grid(places, map.terrain, map.datum)
    except RelocError as error:
        raise RelocError(f"{path}: {error}") from error
    if grid_places.outside_count:
        print_note(f"{path}: skipped {grid_places.outside_count} places outside the terrain")
    if names := grid_places.airborne_names:
        print_note(f"{path}: {len(names)} places are far above the terrain, and stay there: {format_name_list(names)}")
    return grid_places


def locate_frames(frontend: Frontend, trajectory_entries: list[TrajectoryEntry]) -> Iterator[Frame]:
    """Print each query's result, and yield those that have an image."""
    for located in locate_queries(frontend, frontend.args.paths, trajectory_entries):
        query, pose, camera = located.query, located.result.map_from_camera, located.result.refined_camera
        print_line(f"{query.name}: {frontend.format_result(located.result)}")
        view = None
        if pose is not None and camera:
            map_from_image = pose @ query.camera_from_image @ invert_pose(get_image_from_optical(camera))
            view = LocatedView(camera.resize_intrinsics(*query.size), map_from_image)
        if query.image is not None:
            yield Frame(query.name, query.source, bool(query.photo_path), query.stamp or 0.0, query.orientation, view)


def write_frames(labeler: Labeler, frames: list[Frame], directory: Path | None, args: argparse.Namespace) -> set[int]:
    """Write each photo and video to `directory`, or else to `args.out`. Returns the labeled places' indices."""
    with redirect_stderr(StringIO()):  # The notes on skipped files have been printed.
        queries = (
            query for query in read_queries(args.paths, args.camera, args.image_topic) if query.image is not None
        )
    place_indices = set[int]()
    for sequence in split_sequences(frames, args.track):
        labels = labeler.place_labels([frame.view for frame in sequence])
        place_indices.update(label.place_index for frame_labels in labels for label in frame_labels)
        images = (get_frame_image(frame, next(queries, None)) for frame in sequence)
        labeled_images = map(labeler.draw_labels, images, labels, strict=True)
        if sequence[0].is_photo:
            for frame, image in zip(sequence, labeled_images):
                write_photo(make_unused_path(directory, frame.name, ".jpg") if directory else args.out, image)
        else:
            path = make_unused_path(directory, sequence[0].source.stem, VIDEO_SUFFIX) if directory else args.out
            write_video(path, labeled_images, [frame.stamp for frame in sequence])
    return place_indices


def split_sequences(frames: Iterable[Frame], is_tracked: bool) -> Iterator[list[Frame]]:
    """A video or a bag is one sequence. So are the photos of one directory, if `is_tracked`."""
    for (_, is_photo), group in groupby(frames, lambda frame: (frame.source, frame.is_photo)):
        sequence = list(group)
        yield from ([frame] for frame in sequence) if is_photo and not is_tracked else [sequence]


def get_frame_image(frame: Frame, query: QueryImage | None) -> Array:
    """The pixels that `frame` was located in, from `query`, which is their second reading."""
    if query and query.orientation != frame.orientation:
        query = query.mirrored_alternative
    if not query or query.name != frame.name or (frame.view and query.size != frame.view.camera.size):
        raise RelocError(f"{frame.source}: has changed since {frame.name} was located; run the command again")
    assert query.image is not None
    return query.image
