"""A program that turns a workbook into JSON: each sheet's rows that are not blank, by number.

It runs on its own, since calamine fills the rectangle around a sheet's cells, which for two
distant ones is gigabytes, and ends the process if it cannot.
"""

import io
import json
import sys
from contextlib import suppress

CELL_BYTES = 32

if __name__ == "__main__":
    from python_calamine import CalamineWorkbook

    book, room, sheets = sys.stdin.buffer.read(), int(sys.argv[1]), {}
    with suppress(ImportError, ValueError, OSError):  # Not every system has this limit.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (4 * room, 4 * room))
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(book))
    for title in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(title)
        if (room := room - CELL_BYTES * sheet.width * (sheet.total_height + 1)) < 0:
            raise MemoryError
        rows = enumerate(sheet.iter_rows() if sheet.width else [], start=1)
        sheets[title] = [(n, cells) for n, cells in rows if cells.count("") < len(cells)]
    json.dump(sheets, sys.stdout, default=str)
