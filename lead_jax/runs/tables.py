"""Records from CSV, TSV and xlsx files, wherever their header is and whatever separates cells."""

import contextlib
import csv
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

lazy import openpyxl

from lead_jax.core.errors import InputError
from lead_jax.runs import limits
from lead_jax.runs.sheet_cells import shown

Record = tuple[str, dict[str, Any]]  # where it stands, such as "line 3", and its values
IsHeader = Callable[[list[str]], bool]

_MOST_TITLE_ROWS = 50
_NOT_CALCULATED = "\0"  # stands for a formula without a stored value; no cell can hold it


class NoHeaderError(InputError):
    """No row near the top has the column that is sought."""


class Flawed(dict[str, Any]):
    """A record some of whose cells cannot be read. They are empty here."""

    def __init__(self, cells: dict[str, Any], columns: Iterable[str], reason: str) -> None:
        self.columns, self.reason = [*columns], reason
        super().__init__(cells | dict.fromkeys(self.columns, ""))


class CutShort(Flawed):
    """Not even the cells that it has are known to be whole."""


def delimited_records(file: TextIO, is_header: IsHeader) -> Iterator[Record]:
    csv.field_size_limit(limits.MAX_ROW_CHARACTERS)
    lines = _read_lines(file)
    skipped, header, delimiter = _find_header(lines, is_header)
    reader = csv.reader(
        itertools.chain([header], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )

    def rows() -> Iterator[tuple[str, list[str]]]:
        while True:
            place = f"line {skipped + reader.line_num + 1}"
            try:
                yield place, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                raise InputError(f"{place} has an unclosed or stray quote: {error}") from None

    return _records(rows(), may_be_cut=True)


def _read_lines(file: TextIO) -> Iterator[str]:
    lines = iter(lambda: file.readline(limits.MAX_ROW_CHARACTERS + 1), "")
    for number, line in enumerate(lines, start=1):
        limits.validate_row_size(len(line), f"line {number}")
        yield line


def _find_header(lines: Iterator[str], is_header: IsHeader) -> tuple[int, str, str]:
    """How many lines come before the header, the header, and the separator that reveals it."""
    for skipped, line in enumerate(itertools.islice(lines, _MOST_TITLE_ROWS)):
        line = line.lstrip("\ufeff")
        splits = {
            delimiter: next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            for delimiter in ",\t;|"
        }
        if fitting := [delimiter for delimiter, cells in splits.items() if is_header(cells)]:
            return skipped, line, max(fitting, key=lambda delimiter: len(splits[delimiter]))
    raise NoHeaderError


def workbook_records(path: Path, is_header: IsHeader) -> Iterator[Record]:
    limits.validate_workbook_size(path)
    with contextlib.ExitStack() as stack:
        try:
            values, formulas = (
                stack.enter_context(
                    contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=x))
                )
                for x in (True, False)
            )
        except KeyError as error:
            raise InputError(f"it is not an xlsx workbook: {error}") from None

        def table(title: str) -> Iterator[tuple[str, list[str]]]:
            return _sheet_rows(values[title], formulas[title])

        titles = [
            title
            for title in (sheet.title for sheet in values.worksheets)
            if any(is_header(row) for _, row in itertools.islice(table(title), _MOST_TITLE_ROWS))
        ]
        if not titles:
            raise NoHeaderError
        if len(titles) > 1:
            named = ", ".join(titles)
            raise InputError(f"several sheets hold questions ({named}); save one by itself")
        rows = itertools.dropwhile(lambda x: not is_header(x[1]), table(titles[0]))
        for place, record in _records(rows):
            unknown = [name for name, text in record.items() if text == _NOT_CALCULATED]
            reason = f"a formula in {', '.join(unknown)} with no value; open the file and save it"
            yield place, Flawed(record, unknown, reason) if unknown else record


def _sheet_rows(values: Any, formulas: Any) -> Iterator[tuple[str, list[str]]]:
    def text(cell: Any, source: Any) -> str:
        if cell.value is None and cell.data_type == "n" and source.data_type == "f":
            return _NOT_CALCULATED
        return shown(cell.value, cell.number_format)

    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs write a wrong size, which would drop rows
    for number, rows in enumerate(zip(values, formulas, strict=True), start=1):
        yield f"row {number}", [*map(text, *rows, strict=True)]


def _records(rows: Iterable[tuple[str, list[str]]], may_be_cut: bool = False) -> Iterator[Record]:
    """The first row is the header. Empty rows, its repeats and a code fence are passed over."""
    tidy = ((place, [cell.strip("\ufeff").strip() for cell in row]) for place, row in rows)
    header_place, header = next(tidy)
    names = [name for name in header if name]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{header_place} has two columns called {twice[0]!r}")
    width = max(index for index, name in enumerate(header) if name) + 1
    body = (x for x in tidy if [*filter(None, x[1])] not in ([], names, ["```"]))
    for (place, row), following in itertools.pairwise(itertools.chain(body, [("", [""])])):
        limits.validate_row_size(sum(map(len, row)), place)
        if any(row[width:]):
            raise InputError(
                f"{place} has more cells than the header; put quotes around a text that holds "
                "the separator"
            )
        record = {n: x for n, x in itertools.zip_longest(header, row, fillvalue="") if n}
        # Some programs leave out a row's last empty cells. Then they do so in other rows too.
        if may_be_cut and len(row) < width and not following[0]:
            reason = f"{len(row)} of {width} cells, so the file may be cut short; complete the row"
            record = CutShort(record, filter(None, header[len(row) :]), reason)
        may_be_cut &= len(row) >= width
        if any(record.values()):
            yield place, record
