"""Finding the table in a grid of text: below any title, and without empty rows and columns."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gpuimpute.errors import InputError, listed, warn
from gpuimpute.files.cells import BARE_NA, Cells
from gpuimpute.files.escaping import unescaped
from gpuimpute.files.options import ReadOptions

HEAD_ROWS = 100


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row that is not empty, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def find_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """The place of the row of names: the first that fills over half of the columns in use."""
    if options.header_row:
        if options.header_row > len(rows):
            raise InputError(f"header_row= is {options.header_row}, past the last row.")
        return options.header_row - 1
    filled = [{place for place, cell in enumerate(row) if cell.strip()} for row in rows]
    width = usual_width(rows)[0]
    used = {place for places in filled for place in places if place < width}
    if not used:
        raise InputError("The file is empty.")
    # R and pandas leave the first column, of row names, without a name.
    full = (len(places | {min(used)}) > max(len(used) / 2, len(used) > 1) for places in filled)
    header = next((at for at, is_full in enumerate(full) if is_full and filled[at]), None)
    if header is None:
        raise InputError("No row holds the names of the columns. Give its number in header_row=.")
    if titles := [rows[at][min(filled[at])] for at in range(header) if filled[at]]:
        warn(
            f"Row {header + 1} is read as the names of the columns, and {listed(titles, 3)} above "
            "it as a title. If not, give the row of names in header_row=."
        )
    return header


def table_cells(
    header: Sequence[str], columns: Sequence[pa.ChunkedArray], first_row: int, options: ReadOptions
) -> tuple[dict[str, Cells], np.ndarray]:
    """The wanted columns by name, and each row's number in the file."""
    names = [name.strip() for name in unescaped(pa.array(header, pa.string())).to_pylist()]
    if not len(columns[0]):
        raise InputError("The file has the names of columns, but no rows.")
    everything = [Cells.of(name, column) for name, column in zip(names, columns, strict=True)]
    filled = np.zeros((len(columns[0]),), dtype=np.int32)
    found = []
    for place, cells in enumerate(everything):
        blank = cells.among([""])
        filled += ~blank.take(cells.places) if blank.any() else 1
        if cells.name or not blank.all():
            cells.name = cells.name or f"Unnamed: {place}"
            found.append(cells)
    _check_names([cells.name for cells in found], options)
    keep = (filled > 0) | options.keep_empty_rows
    row_numbers = np.flatnonzero(keep) + first_row
    if not keep.all():
        warn(
            f"{np.count_nonzero(~keep)} empty rows are left out (the first is row "
            f"{keep.argmin() + first_row}). If they are respondents, pass keep_empty_rows=True."
        )
        found = [Cells(cells.name, cells.texts, cells.places[keep]) for cells in found]
        found = [cells.without(cells.counts == 0) for cells in found]
    _check_last_row(found, filled[keep], row_numbers)
    wanted = options.chosen([cells.name for cells in found])
    return {cells.name: cells for cells in found if cells.name in wanted}, row_numbers


def _check_names(names: list[str], options: ReadOptions) -> None:
    numbers = [name for name in names if re.fullmatch(r"-?\d+([.,]\d+)?", name)]
    if numbers and not options.header_row:
        warn(
            f"The row of names holds the numbers {listed(numbers, 5)}. If it is a row of data, add "
            "a row of names above it; if not, confirm it with header_row=."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"Duplicate column names: {listed(repeated)}. The table must begin with a row that "
            "gives each column its own name."
        )


def _check_last_row(columns: list[Cells], filled: np.ndarray, row_numbers: np.ndarray) -> None:
    """A total or a footnote would be imputed as a respondent."""
    if not len(filled):
        raise InputError("The file has the names of columns, but no rows.")
    first = columns[0]
    text = first.trimmed[first.places[-1]].as_py()
    if first.counts[first.places[-1]] > 1 or text == BARE_NA or len(columns) < 2:
        return
    is_note = filled[-1] == 1 and len(text.split()) > 2 and filled[:-1].min(initial=2) > 1
    if is_note or re.fullmatch(r"(grand )?(totals?|sum|mean|average):?", text, re.IGNORECASE):
        raise InputError(
            f"The last row, {row_numbers[-1]}, begins with {text!r}: it looks like a total or a "
            "note, not a respondent. Remove it from the file."
        )
