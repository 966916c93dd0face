"""`embed`: images' features as a Parquet file."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from budwood import atomic
from budwood.backbones import batch_size_for
from budwood.errors import BudwoodError
from budwood.experts.network import Network
from budwood.experts.views import FINAL
from budwood.model.asking.prediction import require_task
from budwood.model.methods.base import Opened, batch_of
from budwood.model.methods.experts import ensemble_of
from budwood.model.reading import Reading, in_batches
from budwood.results import Embedding
from budwood.wording import cause

ROW_GROUP = 2048
COLUMNS = ["path", "features"]


def embed(opened: Opened, reading: Reading, file: Path, task: str | None) -> Embedding:
    """With no task, no adapter: then all images' features compare, whoever would label them."""
    atomic.require_replaceable(file)
    require_task(opened.manifest, task)
    ensemble = ensemble_of(opened.method, "embed")
    backbone = ensemble.backbone
    network = Network(backbone, (FINAL,)) if task is None else ensemble.experts[task].network
    schema = pa.schema(
        zip(COLUMNS, [pa.string(), pa.list_(pa.float32(), backbone.width)], strict=True)
    )

    def rows(names: list[str], features: object) -> pa.RecordBatch:
        paths = [name.encode(errors="backslashreplace").decode() for name in names]
        vectors = pa.FixedSizeListArray.from_arrays(features, backbone.width)
        return pa.record_batch([paths, vectors], schema=schema)

    def embedded() -> Iterator[pa.RecordBatch]:
        for images in in_batches(reading.images("Embedding"), batch_size_for(backbone)):
            pixels = batch_of(images)
            features = network.features(backbone.shared(pixels), pixels)
            yield rows([image.name for image in images], features.flatten().numpy())

    try:
        with atomic.output(file, text=False) as output, pq.ParquetWriter(output, schema) as writer:
            for group in in_batches(embedded(), max(1, ROW_GROUP // batch_size_for(backbone))):
                writer.write_table(pa.Table.from_batches(group))
    except OSError as error:
        raise BudwoodError(f"Cannot write {file}: {cause(error)}.") from error
    return Embedding(
        reading.source.count - len(reading.unreadable), backbone.width, reading.unreadable
    )
