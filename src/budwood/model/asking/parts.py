"""A folder of predictions as Parquet parts. Each says what it answers, so none is taken amiss."""

import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from budwood import atomic
from budwood.errors import BudwoodError
from budwood.results import Prediction, Unreadable
from budwood.wording import listed

KEY = b"budwood"
SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "label": pa.string(),
        "score": pa.float64(),
        "task": pa.string(),
        "unknown": pa.bool_(),
        "unknown_level": pa.float64(),
        "anomaly": pa.float64(),
        "accepted": pa.bool_(),
        "stale": pa.bool_(),
        "top": pa.list_(pa.struct({"label": pa.string(), "score": pa.float64()})),
        "notes": pa.list_(pa.string()),
        "error": pa.string(),
    }
)
WAY_OUT = "Name another folder, or delete this one."

Origin = Mapping[str, str]  # what a part was made of, under the words by which a refusal names it


def as_table(records: Iterable[Prediction | Unreadable]) -> pa.Table:
    def row(record: Prediction | Unreadable) -> dict[str, object]:
        if isinstance(record, Unreadable):
            return {"path": _as_text(record.path), "error": _as_text(record.error)}
        return vars(record) | {"path": _as_text(record.path), "top": [*map(vars, record.top)]}

    return pa.Table.from_pylist([*map(row, records)], SCHEMA)


@dataclass(frozen=True)
class Parts:
    folder: Path
    count: int

    def path(self, number: int) -> Path:
        return self.folder / f"part-{number:06}-of-{self.count:06}.parquet"

    def written(self) -> list[int]:
        """The numbers of those that are there. A folder that holds anything else is refused."""
        found = self.folder.iterdir() if self.folder.exists() else ()
        names = {path.name for path in found if not path.name.startswith(".")}
        numbers = {self.path(number).name: number for number in range(self.count)}
        if others := sorted(n for n in names if n.removesuffix(atomic.UNFINISHED) not in numbers):
            raise BudwoodError(
                f"{self.folder} holds {listed(others, 3)}, which these inputs would not give. "
                "Name a new or empty folder."
            )
        return [number for name, number in numbers.items() if name in names]

    def check(self, number: int, origin: Origin) -> list[Unreadable]:
        """Refuses a part of another origin. Returns the images that it could not read."""
        path = self.path(number)
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                stated = json.loads(file.schema_arrow.metadata[KEY])
                table = file.read(["path", "error"], use_threads=False)
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
            raise BudwoodError(
                f"{path} is damaged, or budwood did not write it. Delete it or move it away, and "
                "that part will be made again."
            ) from error
        for what, fingerprint in origin.items():
            if stated.get(what) != fingerprint:
                raise BudwoodError(f"{self.folder} holds answers for {what}. {WAY_OUT}")
        return _unreadable(table)

    def write(self, number: int, table: pa.Table, origin: Origin) -> list[Unreadable]:
        """Returns the images that it could not read."""
        stated, content = table.replace_schema_metadata({KEY: json.dumps(origin)}), io.BytesIO()
        pq.write_table(stated, content, write_page_checksum=True)
        atomic.write(self.path(number), content.getvalue())
        return _unreadable(table)


def _unreadable(table: pa.Table) -> list[Unreadable]:
    if table["error"].null_count == len(table):
        return []
    return [Unreadable(**row) for row in table.select(["path", "error"]).drop_null().to_pylist()]


def _as_text(name: str) -> str:
    """A file's name may hold bytes that are no UTF-8."""
    return name.encode(errors="backslashreplace").decode()
