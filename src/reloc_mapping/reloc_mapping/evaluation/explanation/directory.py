"""The output directory of `--explain`."""

import re
from itertools import chain, count
from pathlib import Path

from reloc_core.errors import RelocError
from reloc_core.io.files import write_atomically
from reloc_core.io.image_file import IMAGE_SUFFIXES
from reloc_core.io.outputs import OutputKind
from reloc_mapping.capture.file_discovery import list_entries, normalize_name
from reloc_mapping.evaluation.queries import find_query_directory

MAX_STEM_BYTES = 200
START_OF_IMAGE, COMMENT = b"\xff\xd8", b"reloc explanation"
EXPLANATION_MAGIC_BYTES = START_OF_IMAGE + b"\xff\xfe" + (len(COMMENT) + 2).to_bytes(2) + COMMENT  # a JPEG comment
is_explanation = OutputKind.from_magic_bytes("an explanation", EXPLANATION_MAGIC_BYTES).matches_path


def has_only_explanations(path: Path) -> bool:
    return path.is_dir() and all(entry.name == "lost+found" or is_explanation(entry) for entry in list_entries(path))


EXPLANATIONS_KIND = OutputKind("an empty directory, or one with only images of --explain", has_only_explanations)


class ExplanationDirectory:
    def __init__(self, path: Path, query_paths: list[Path]) -> None:
        for query_path in filter(Path.is_dir, query_paths):
            if path.resolve().is_relative_to(find_query_directory(query_path).resolve()):
                raise RelocError(f"{path}: is among the images of {query_path}; choose another --explain")
        if any(query_path.resolve().is_relative_to(path.resolve()) for query_path in query_paths):
            raise RelocError(f"{path}: contains an input of this command; choose another --explain")
        self._path, self._used_stems = path, set[str]()

    def write_image(self, query_name: str, jpeg: bytes) -> None:
        """Write a file named after `query_name`, with a number if an earlier query of this run has that name."""
        base = make_file_stem(query_name)
        candidates = chain([base], (f"{base}-{number}" for number in count(2)))
        stem = next(stem for stem in candidates if normalize_name(stem) not in self._used_stems)
        self._used_stems.add(normalize_name(stem))
        with write_atomically(self._path / f"{stem}.jpg") as stream:
            stream.write(EXPLANATION_MAGIC_BYTES + jpeg.removeprefix(START_OF_IMAGE))


def make_file_stem(query_name: str) -> str:
    """One path component that is valid on any file system, and that `list_entries` does not skip."""
    suffix = Path(query_name).suffix
    name = query_name.removesuffix(suffix) if suffix.lower() in IMAGE_SUFFIXES else query_name
    stem = re.sub(r"[^\w.@+-]", "_", name).encode()[-MAX_STEM_BYTES:].decode(errors="ignore")
    return stem.lstrip("._@-") or "image"
