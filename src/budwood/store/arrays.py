"""The files that prediction reads, as checked NumPy arrays, for answering without torch."""

from functools import partial
from typing import Any

from numpy.typing import NDArray

from budwood.store import roles
from budwood.store.manifest import Contents, ExpertRecord
from budwood.store.schema import check

Arrays = dict[str, NDArray[Any]]


def arrays_of(record: ExpertRecord) -> dict[str, Arrays]:
    """By path. Only the networks know the views' widths, so the caller must check those."""
    own = roles.of_expert("experts", record)

    def checked(path: str, arrays: Arrays) -> None:
        role = roles.role_of(path, own)
        assert role is not None
        views = {view: f"{view}.means" in arrays for view in record.views}
        check(arrays, role.schema_for(views), {"classes": len(record.classes)})

    files = record.files(learning=False)
    return {path: file.arrays(partial(checked, path)) for path, file in files.items()}


def shared_arrays(contents: Contents, name: str) -> Arrays:
    role = roles.role_of(f"shared/{name}")
    assert role is not None
    return contents.shared[name].arrays(partial(check, schema=role.schema_for({}), sizes={}))
