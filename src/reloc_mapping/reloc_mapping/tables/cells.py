"""Splitting a table's lines into cells, and parsing the cells that are numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

DELIMITERS = (";", ",", "\t", "|", " ")  # in order of preference
MAX_MAGNITUDE = 1e20  # above Unix time in nanoseconds
MISSING_VALUES = {"", "-", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none"}
COMMENT = re.compile(r'[\s"]*(#|%|//)+')
TRAILING_COMMENT = re.compile(r"(?<=\d)[\s,;]+(#|//)")
PLAIN_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
GROUPED_NUMBER = re.compile(
    r"[-+−]?[1-9]\d{0,2}(?P<separator>[.,'’\s])\d{3}((?P=separator)\d{3})*(?P<decimals>[.,]\d+)?"
)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal_mark: str = "."

    @classmethod
    def from_lines(cls, lines: list[str]) -> Dialect:
        """The dialect in which `lines` have the most numbers."""
        numbers = {delimiter: [*cls(delimiter)._find_numbers(lines)] for delimiter in DELIMITERS}
        delimiter = max(numbers, key=lambda delimiter: len(numbers[delimiter]))
        if delimiter == "\t" and any("\t\t" in line.strip() for line in lines[-1:]):
            delimiter = " "  # several tabs align the columns
        return cls(delimiter, _infer_decimal_mark(numbers[delimiter]))

    def split_line(self, line: str) -> list[str]:
        if self.delimiter == " ":
            line = " ".join(line.split())
        cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])
        return [cell.strip().rstrip(",;") for cell in cells]

    def parse_number(self, cell: str) -> float:
        """Raises ValueError if `cell` is not a finite number below MAX_MAGNITUDE."""
        cell = cell.replace("−", "-")
        if (grouped_match := GROUPED_NUMBER.fullmatch(cell)) and grouped_match["separator"] != self.decimal_mark:
            cell = cell.replace(grouped_match["separator"], "")
        if not abs(number := float(cell.replace(",", "."))) < MAX_MAGNITUDE:
            raise ValueError(cell)
        return number

    def _find_numbers(self, lines: list[str]) -> Iterable[str]:
        return (cell for line in lines for cell in self.split_line(line) if is_number(cell))


def is_number(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell) or GROUPED_NUMBER.fullmatch(cell))


def strip_trailing_comment(line: str) -> str:
    """A `#` in a file name starts no comment: the three numbers of the shortest row must precede it."""
    match = TRAILING_COMMENT.search(line) if "#" in line or "//" in line else None
    if match and sum(map(is_number, re.split(r"[\s,;]+", line[: match.start()]))) >= 3:
        return line[: match.start()]
    return line


def _infer_decimal_mark(numbers: list[str]) -> str:
    """A number such as 1,234 is ambiguous, so it decides only if no other number has a decimal mark."""
    votes = Counter[tuple[bool, str]]()
    for number in numbers:
        if separators := re.findall("[.,]", number):
            grouped_match = GROUPED_NUMBER.fullmatch(number)
            if not grouped_match or grouped_match["decimals"] or len(separators) == 1:
                votes[not grouped_match or bool(grouped_match["decimals"]), separators[-1]] += 1
    return max(votes, key=lambda key: (key[0], votes[key]), default=(False, "."))[1]
