from budwood.cli import options
from budwood.cli.output import show


def undo(folder: options.ModelFolder, as_json: options.Json = False) -> None:
    """Step back one revision.

    `budwood info` lists the revisions that are kept.
    """
    from budwood import Model

    revision = Model(folder).undo()
    summary = f"Undid the last change. The model is at revision {revision}."
    show({"revision": revision}, [summary], as_json=as_json)
