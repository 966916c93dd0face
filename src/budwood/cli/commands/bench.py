from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from budwood.cli import options
from budwood.cli.computing import use_threads
from budwood.cli.output import show, table
from budwood.cli.progress import showing_progress
from budwood.config import LARGEST_IMAGE_SIZE
from budwood.errors import BudwoodError
from budwood.extras import require_extra
from budwood.wording import counted

if TYPE_CHECKING:
    from budwood.bench.summary import Report


def bench(
    suite: Annotated[
        str | None, Argument(metavar="SUITE", help="The experiment to run. See --list.")
    ] = None,
    profile: Annotated[
        Literal["smoke", "laptop", "paper"],
        Option(help="The scale: minutes, hours, or the full protocol."),
    ] = "smoke",
    out: Annotated[
        Path, Option(metavar="FOLDER", help="Where results are kept, and found again.")
    ] = Path("bench-results"),
    methods: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="Methods by name, or your own as FILE.py:CLASS. Default: the profile's.",
        ),
    ] = None,
    seeds: Annotated[
        int | None, Option(min=1, metavar="N", help="Run seeds 0 to N-1. Default: the profile's.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=A,B",
            help="A setting for each method that takes it, or as METHOD.NAME for one. "
            "Several values make a sweep.",
        ),
    ] = None,
    validation: Annotated[
        bool,
        Option("--validation", help="Test on held-out training images, and read no test set."),
    ] = False,
    class_order: Annotated[
        str | None,
        Option(
            metavar="ORDER",
            help="shuffled (by seed 1993, 1994 and so on), name, or your own as A,B or a file. "
            "Default: shuffled, unless the paper profile's source fixes one.",
        ),
    ] = None,
    first_task: Annotated[
        int | None, Option(min=1, metavar="N", help="The classes of a larger first task.")
    ] = None,
    features: Annotated[
        Literal["class-token", "all"] | None,
        Option(help="What every method reads from a ViT. Default: class-token."),
    ] = None,
    domain_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of domains, in own-domains.")
    ] = None,
    backbone: Annotated[
        str | None,
        Option(metavar="NAME", help="A Hugging Face id or folder, for the methods that need one."),
    ] = None,
    data: Annotated[
        list[str] | None,
        Option(
            metavar="PATH",
            help="Your own images, in place of the suite's. Repeat it for more tasks or domains.",
        ),
    ] = None,
    tasks: Annotated[
        int | None, Option(min=1, metavar="N", help="How many tasks to cut the classes into.")
    ] = None,
    per_class: Annotated[
        int | None, Option(min=1, metavar="N", help="The most training images of each class.")
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Passes that train a named task's adapter.")
    ] = None,
    image_size: Annotated[
        int | None,
        Option(min=8, max=LARGEST_IMAGE_SIZE, metavar="PX", help="In place of the protocol's."),
    ] = None,
    base: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Images, or a data set's name, on which to train Mask-RKR's base first. "
            "Default: the first task.",
        ),
    ] = None,
    ray: options.Ray = None,
    only_list: Annotated[
        bool, Option("--list", help="List the suites and methods, and run nothing.")
    ] = False,
    only_report: Annotated[
        bool, Option("--report", help="Gather the results in --out into reports, and run nothing.")
    ] = False,
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    separator: options.Separator = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Run a paper's experiment, and set the results beside the published ones.

    Writes SUITE.json, and SUITE.html, .tex and .csv with all the suite's results in --out.
    After a stop, the same command goes on where it was.
    """
    if suite is None and not (only_list or only_report):
        raise BadParameter("name a suite. `budwood bench --list` shows them.", param_hint="SUITE")
    if only_list:
        from budwood.bench.listing import listing

        contents = listing()
        show(contents, _describe_listing(contents), as_json=as_json)
        return
    require_extra("bench")
    if only_report or suite is None:
        from budwood.bench.gathering import gather, report_names

        for name in report_names(out, suite):
            for report in gather(out, name):
                show(report, _describe_report(report, out / name), as_json=as_json)
        return
    from budwood import Columns
    from budwood.bench.planning import Request
    from budwood.bench.running import report_name, run_suite

    use_threads(threads)
    request = Request(
        suite,
        profile,
        methods=[name.strip() for names in methods or () for name in names.split(",")],
        seeds=seeds,
        settings=settings or (),
        validation=validation,
        class_order=class_order,
        first_task=first_task,
        features=features,
        domain_column=domain_column,
        backbone=backbone,
        data=data or (),
        base=base,
        tasks=tasks,
        epochs=epochs,
        per_class=per_class,
        image_size=image_size,
    )
    columns = Columns(path_column, label_column, separator)
    with showing_progress() as progress:
        report = run_suite(request, out, columns=columns, device=device, ray=ray, progress=progress)
    show(report, _describe_report(report, out / report_name(request)), as_json=as_json)
    if report.failures:
        lines = (f"  {each.method}, seed {each.seed}: {each.reason}" for each in report.failures)
        raise BudwoodError("\n".join([f"{counted(len(report.failures), 'run')} failed.", *lines]))


def _describe_report(report: "Report", stem: Path) -> Iterator[str]:
    from budwood.bench.table import Table

    results = Table(report.results)
    yield f"{report.title} ({report.experiment})"
    rows = [row for block in results.blocks for row in block.rows]
    texts = [[cell.text + "*" * cell.is_best for cell in row] for row in rows]
    header = [column.name for column in results.columns]
    lines = iter(table(header, texts, text_columns=results.text_columns))
    yield next(lines)
    for block in results.blocks:
        yield from (block.heading, *islice(lines, len(block.rows)))
    if any(cell.is_best for row in rows for cell in row):
        yield "* The best of the rows that had the same networks, features, images and tasks."
    if results.notes:
        yield "A marked row departs from the full protocol, so it reproduces no published figure."
    yield from (f"  [{number}] {note}" for number, note in enumerate(results.notes, start=1))
    yield f"See {stem}.html, which explains the columns, and the .tex, .csv and .json beside it."


def _describe_listing(listing: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    from budwood.bench.table import needs_in_words

    suites = [(suite["name"], suite["title"]) for suite in listing["suites"]]
    yield from table(("Suite", "Experiment"), suites, text_columns=2)
    yield ""
    methods = [(m["name"], m["runs_in"], needs_in_words(m["needs"])) for m in listing["methods"]]
    yield from table(("Method", "Runs in", "Needs"), methods, text_columns=3)
