"""Tables that list images: each kind of file is read by its library into the same rows."""

from budwood.data import formats
from budwood.data.listing import File, decoded
from budwood.data.tables import grids, records
from budwood.data.tables.columns import Columns
from budwood.data.tables.parquet import parquet_table
from budwood.data.tables.table import Table


def open_table(file: File, columns: Columns, *, labelled: bool) -> Table:
    if formats.has_suffix(file.name, formats.PARQUET):
        return parquet_table(file, columns, labelled=labelled)
    if formats.has_suffix(file.name, formats.WORKBOOKS):
        return grids.workbook(file.read(), file.name, columns, labelled)
    if formats.has_suffix(file.name, (".xml",)):
        return records.cvat(file.read(), file.name)
    text = decoded(file.read(), columns.encoding, file.name)
    if formats.has_suffix(file.name, formats.JSON_TABLES):
        return records.json_table(text, file.name)
    return grids.delimited(text, file.name, columns, labelled)
