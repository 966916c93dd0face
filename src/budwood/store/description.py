"""What a model holds, read from its manifests alone."""

import os
from statistics import fmean

from budwood.results import ExpertInfo, Info, RevisionInfo
from budwood.store.manifest import ExpertRecord, Manifest
from budwood.store.promises import Promises
from budwood.store.revisions import Revisions, verify_files


def describe(path: str | os.PathLike[str], *, verify: bool = False) -> Info:
    """With `verify`, every file of every kept revision is read and checked against its hash."""
    folder = Revisions(path)
    return folder.reading(lambda current: _describe(folder, current, verify))


def _describe(folder: Revisions, current: Manifest, verify: bool) -> Info:
    revisions = [*folder.past(current.revision, strict=verify), current]
    if verify:
        verify_files(revisions)
    shared = [
        *current.contents.shared.values(),
        *(current.finder.files.values() if current.finder else ()),
    ]
    return Info(
        format=current.format,
        revision=current.revision,
        method=current.method,
        backbone=current.backbone.name if current.backbone else None,
        image_size=current.image_size,
        range=current.value_range,
        classes=current.contents.classes(),
        experts=[_describe_expert(expert) for expert in current.contents.experts],
        shared_bytes=sum(file.size for file in shared),
        revisions=list(map(_describe_revision, revisions)),
        finder_classes=sorted(current.finder.classes) if current.finder else [],
        keep=current.contents.keep,
        promises=list(Promises(current)),
        undone=list(map(_describe_revision, folder.undone())),
    )


def _describe_revision(manifest: Manifest) -> RevisionInfo:
    held_out = manifest.contents.accuracies().values()
    return RevisionInfo(
        manifest.revision,
        manifest.summary,
        manifest.checksum,
        manifest.erased,
        manifest.time.isoformat() if manifest.time else None,
        fmean(held_out) if held_out else None,
        manifest.pinned.accuracy if manifest.pinned else None,
    )


def _describe_expert(expert: ExpertRecord) -> ExpertInfo:
    adapter = expert.inference.get("adapter")
    return ExpertInfo(
        name=expert.name,
        adapter=expert.adapter,
        classes=list(expert.classes),
        images=sum(expert.classes.values()),
        adapter_bytes=adapter.size if adapter else 0,
        inference_bytes=sum(file.size for file in expert.inference.values()),
        learning_bytes=sum(file.size for file in (*expert.learning.values(), *expert.ledger)),
        views=list(expert.views),
        kept=len(expert.pictures()),
        normal=expert.normal,
        can_learn=bool(expert.ledger) or "network" in expert.inference,  # DSSAE has no sums
    )
