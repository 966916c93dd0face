from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from budwood.cli import options
from budwood.cli.computing import use_threads
from budwood.cli.output import say, show, table
from budwood.cli.progress import showing_progress
from budwood.wording import counted, sized

if TYPE_CHECKING:
    from budwood.demo import Step, Story


def demo(
    folder: Annotated[
        Path | None,
        Argument(
            metavar="FOLDER",
            help="A new or empty folder in which to keep the model and test images. "
            "Default: a temporary one.",
        ),
    ] = None,
    backbone: options.Backbone = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Watch a model learn in steps, on real images.

    It learns five digits, five more and then textures, with each lesson's pictures deleted before
    the next. The images come with scikit-learn and scikit-image.
    """
    from tempfile import TemporaryDirectory

    from budwood.demo import run_demo

    def narrate(step: "Step") -> None:
        progress.close()
        if not as_json:
            say(*_describe_step(step))

    use_threads(threads)
    with ExitStack() as stack:
        place = folder or Path(stack.enter_context(TemporaryDirectory(prefix="budwood-demo-")))
        progress = stack.enter_context(showing_progress())
        story = run_demo(place, narrate, backbone=backbone, device=device, progress=progress)
    show(story, _describe_ending(story, folder), as_json=as_json)


def _describe_step(step: "Step") -> Iterator[str]:
    update = step.update
    yield f"Learned {step.lesson} from {counted(update.images, 'picture')}, then deleted them."
    for decision in update.events:
        verb = "Grew the expert" if decision.grew else "Extended the expert"
        yield f"  {verb} '{decision.expert}'. Why: {decision.reason}"
    for lesson, accuracy in step.accuracy.items():
        yield f"  {accuracy:6.1%} right on unseen pictures of {lesson}"
    yield ""


def _describe_ending(story: "Story", kept: Path | None) -> Iterator[str]:
    yield "The first test picture of each class, with no task named:"
    rows = [
        ("/".join(Path(each.path).parts[-2:]), each.label, each.task, f"{each.score:.0%}")
        for each in story.predictions
    ]
    yield from table(("Picture", "Label", "Expert", "Score"), rows, text_columns=3)
    size = sized(sum(expert.inference_bytes for expert in story.info.experts))
    yield ""
    yield f"Beside the backbone, it predicts with {size} and keeps no pictures."
    if kept:
        yield f"The model is in {kept / 'model'}, and the test pictures are in {kept / 'test'}."
    yield "Now with your own: `budwood learn MODEL FOLDER`, then `budwood predict MODEL PHOTO`."
