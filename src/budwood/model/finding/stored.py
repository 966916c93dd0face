"""A finder's memory to and from its record."""

from collections.abc import Collection, Iterator
from functools import partial

import torch
from torch import Tensor

from budwood.errors import ModelError
from budwood.store import TensorFile
from budwood.store.finder import MARKS, SUMS, WEIGHTS, FinderRecord
from budwood.store.schema import check
from budwood.subjects.memory import Group, Kind, Marks, Memory
from budwood.subjects.sums import RIDGES, Sums


def memory_of(record: FinderRecord) -> Memory:
    sizes = {"classes": len(record.classes)}
    weights = record.files["weights"].load(partial(check, schema=WEIGHTS, sizes=sizes))
    heat, box, mend, *numbers = (weights[name] for name in WEIGHTS)
    kinds = map(Kind, heat, box, mend, *(each.tolist() for each in numbers))
    memory = Memory(record.size, dict(zip(record.classes, kinds, strict=True)))
    for at, classes in enumerate(record.groups):
        patch, count = heat.shape[1], len(classes)
        sizes = {"classes": count, "patch": patch, "box": patch + count}
        sizes["mend"] = mend.shape[1] + count
        sums = record.files[f"sums.{at}"].load(partial(check, schema=SUMS, sizes=sizes))
        marks = record.files[f"marks.{at}"].load(partial(check, schema=MARKS, sizes=sizes))
        crosses = {name: sums[f"{name}.cross"] for name in RIDGES}
        grams = {name: _square(sums[f"{name}.gram"], len(crosses[name])) for name in RIDGES}
        memory.groups.append(Group(tuple(classes), Sums(grams, crosses), dict(_pictures(marks))))
    return memory


def record_of(memory: Memory) -> FinderRecord | None:
    if not (classes := list(memory.kinds)):
        return None
    kinds = [memory.kinds[name] for name in classes]
    weights = memory.finder(classes)._asdict() | {
        "evidence": torch.tensor([kind.evidence for kind in kinds]),
        "depths": torch.tensor([kind.depth for kind in kinds]),
    }
    if not all(each.isfinite().all() for each in weights.values()):
        raise ModelError("The finder came out unusable, and nothing was saved.")
    files = {"weights": TensorFile.of(weights)}
    for at, group in enumerate(memory.groups):
        sums = {f"{name}.gram": x[_upper(len(x))] for name, x in group.sums.grams.items()}
        sums |= {f"{name}.cross": x for name, x in group.sums.crosses.items()}
        files |= {f"sums.{at}": TensorFile.of(sums), f"marks.{at}": TensorFile.of(_marks(group))}
    groups = [list(group.classes) for group in memory.groups]
    return FinderRecord(size=memory.size, classes=classes, groups=groups, files=files)


def taught_pictures(record: FinderRecord | None) -> set[bytes]:
    pages = (f for name, f in (record.files if record else {}).items() if name.startswith("marks"))
    return {bytes(digest) for page in pages for digest in page.arrays().get("digests", ())}


def narrowed(record: FinderRecord | None, classes: Collection[str]) -> FinderRecord | None:
    if record is None or all(name in classes for name in record.classes):
        return record
    memory = memory_of(record)
    memory.keep(classes)
    return record_of(memory)


def renamed(record: FinderRecord | None, old: str, new: str) -> FinderRecord | None:
    if record is None or old not in record.classes:
        return record
    memory = memory_of(record)
    memory.rename(old, new)
    return record_of(memory)


def joined(ours: FinderRecord | None, theirs: FinderRecord | None) -> FinderRecord | None:
    """A class that both have is solved from the sums of both, or else stays as ours is."""
    if ours is None or theirs is None:
        return ours or theirs
    host, guest = memory_of(ours), memory_of(theirs)
    if host.size != guest.size:
        raise ModelError("The task's finder looks at pictures of another size than the model's.")
    both = Memory(host.size, guest.kinds | host.kinds, host.groups)
    own, given = ({name for g in each.groups for name in g.classes} for each in (host, guest))
    for group in guest.groups:
        both.add(group)
    both.solve(own & given)
    return record_of(both)


def _marks(group: Group) -> dict[str, Tensor]:
    marks = group.pictures.values()
    return {
        "digests": torch.tensor([list(digest) for digest in group.pictures], dtype=torch.uint8),
        "depths": torch.tensor([each.depth for each in marks]),
        "owners": torch.repeat_interleave(torch.tensor([len(each.boxes) for each in marks])),
        "boxes": torch.cat([each.boxes for each in marks]),
        "targets": torch.cat([each.targets for each in marks]),
    }


def _pictures(marks: dict[str, Tensor]) -> Iterator[tuple[bytes, Marks]]:
    for at, depth in enumerate(marks["depths"].tolist()):
        own = marks["owners"] == at
        digest = bytes(marks["digests"][at].tolist())
        yield digest, Marks(marks["boxes"][own], marks["targets"][own], depth)


def _upper(side: int) -> Tensor:
    return torch.ones(side, side, dtype=torch.bool).triu()


def _square(triangle: Tensor, side: int) -> Tensor:
    upper = torch.zeros(side, side).masked_scatter(_upper(side), triangle)
    return upper + upper.triu(1).T
