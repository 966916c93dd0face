"""What a tree's folders mean: classes, splits or a wrapper. An ambiguous tree is refused."""

from collections.abc import Iterator
from dataclasses import replace

from budwood.data import limits
from budwood.data.labels import class_name, untagged
from budwood.data.samples import Sample, Source
from budwood.data.splits import SplitRequest, is_split, split_note
from budwood.data.tree import Tree
from budwood.errors import DataError
from budwood.wording import counted, listed


def unlabelled_images(tree: Tree) -> Source:
    return Source(
        lambda: (Sample(image.name, None, image.fetch) for image in tree.all_images()),
        sum(1 for _ in tree.all_images()),
        tree.skipped_notes(),
    )


def labelled_images(root: Tree, request: SplitRequest) -> Source:
    tree, notes = _teachable_machine(root), root.skipped_notes()
    wrapper = lone_wrapper(tree)
    # Packing a folder puts one above the rest.
    if wrapper and not root.on_disk and not (is_split(wrapper) and request.name):
        tree = tree.folders[wrapper]
        notes.append(f"Dropped the wrapper folder '{wrapper}'.")

    split = None
    if splits := _split_folders(tree):
        _refuse_loose_images(tree)
        split = request.choose(splits, tree.name)
        tree = tree.folders[split]
        notes.append(split_note(split, splits))
    else:
        request.accept_whole(tree.name)
    source = _class_folders(tree)
    return replace(source, notes=notes + source.notes, split=split)


def _teachable_machine(tree: Tree) -> Tree:
    """Its projects hold cat-!-0.jpg where others hold cat/0.jpg."""
    if tree.folders or not all("-!-" in name for name in tree.images):
        return tree
    grouped = Tree(tree.name)
    for name, image in tree.images.items():
        label = name.rpartition("-!-")[0]
        grouped.folders.setdefault(label, Tree(tree.name)).images[name] = image
    return grouped


def lone_wrapper(tree: Tree) -> str | None:
    """The name of the only folder, if it holds only folders."""
    folders = tree.filled_folders()
    if len(folders) != 1 or tree.has_loose_images():
        return None
    [(name, folder)] = folders.items()
    return None if folder.has_loose_images() else name


def _split_folders(tree: Tree) -> list[str]:
    """The names of the tree's splits: none, if its folders are classes."""
    folders = tree.filled_folders()
    named = [name for name in folders if is_split(name)]
    splits = [name for name in named if not folders[name].has_loose_images()]
    if len(splits) == len(folders):
        return splits
    if splits or len(named) == len(folders):
        raise DataError(
            f"Are the folders in {tree.name} splits or classes? It holds {listed(folders)}. "
            "A split holds only class folders, and has only splits beside it. "
            "Give the folder that holds the class folders."
        )
    return []


def _class_folders(tree: Tree) -> Source:
    _refuse_loose_images(tree)
    if wrapper := lone_wrapper(tree):
        raise DataError(
            f"Is '{wrapper}' a wrapper or a class? It is the only folder of images in {tree.name}, "
            f"and holds only folders. If they are the classes, give {tree.folders[wrapper].name}."
        )
    filled = tree.filled_folders()
    left_out = untagged(filled)
    folders = {name: folder for name, folder in filled.items() if name not in left_out}
    limits.CLASSES.check(len(folders), tree.name)
    classes = [(_label(name, tree), folder) for name, folder in folders.items()]

    def samples() -> Iterator[Sample]:
        for link in tree.images.values():  # All broken.
            yield Sample(link.name, None, link.fetch)
        for label, folder in classes:
            yield from (Sample(image.name, label, image.fetch) for image in folder.all_images())

    notes = []
    for name in sorted(left_out):
        images = counted(sum(1 for _ in filled[name].all_images()), "untagged image")
        notes.append(f"Skipped {images} in '{name}', which is not a class.")
    unfilled = sorted(tree.folders.keys() - filled.keys())
    if empty := [name for name in unfilled if not any(tree.folders[name].unread_notes())]:
        notes.append(
            f"No class was made for {counted(len(empty), 'empty folder')}: {listed(empty)}."
        )
    if nested := [label for label, folder in classes if folder.filled_folders()]:
        notes.append(f"Images in nested folders belong to the class above them: {listed(nested)}.")
    return Source(samples, sum(1 for _ in samples()), notes)


def _label(name: str, tree: Tree) -> str:
    try:
        return class_name(name)
    except DataError as error:
        raise DataError(f"A folder in {tree.name} cannot name a class: {error}") from None


def _refuse_loose_images(tree: Tree) -> None:
    if loose := [image.name for image in tree.images.values() if not image.broken_link]:
        raise DataError(
            f"{tree.name} holds {counted(len(loose), 'loose image')} with no label: "
            f"{listed(loose)}. Put each in a folder named after its class, or use a manifest."
        )
