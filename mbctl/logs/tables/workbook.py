"""A spreadsheet's log as text, so that its title, unit row and status words are found as ever."""

import csv
import io
import zipfile
from pathlib import Path

import python_calamine

from mbctl.errors import InputError, require_known
from mbctl.logs.limits import MOST_BYTES, require_within
from mbctl.logs.options import option
from mbctl.wording import some


def sheet_as_text(path: Path, name: str | None, notes: list[str]) -> str:
    """The sheet called `name`, or else the one that is much the longest."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require_within(size, MOST_BYTES // 4, "bytes once unpacked", str(path))
    with path.open("rb") as file:
        book = python_calamine.CalamineWorkbook.from_filelike(file)
    require_known([name] if name else [], book.sheet_names, "sheet")
    sheets = [
        book.get_sheet_by_name(each, load_merged_cells=False)
        for each in ([name] if name else book.sheet_names)
    ]
    sheet, *others = sorted(sheets, key=lambda each: -each.height)
    if others := [other for other in others if other.height]:
        if 2 * others[0].height > sheet.height:
            listed = some((each.name for each in sheets), 12)
            raise InputError(f"{path} has the sheets {listed}: choose with {option('sheet')}")
        notes.append(f"read the longest sheet, {sheet.name!r}; {option('sheet')} chooses another")
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows(sheet.to_python(skip_empty_area=False))
    return text.getvalue()
