from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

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
    from budwood.bench.listing import Listing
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
    backbone: Annotated[
        str | None,
        Option(metavar="NAME", help="A Hugging Face id or folder, for the methods that need one."),
    ] = None,
    data: Annotated[
        list[str] | None,
        Option(
            metavar="PATH",
            help="Your own images, in place of the suite's. For named tasks it may be repeated.",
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
    path_column: options.PathColumn = None,
    label_column: options.LabelColumn = None,
    separator: options.Separator = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Run a paper's experiment, and set the results beside the published ones.

    Writes SUITE.json and SUITE.html. After a stop, the same command goes on where it was.
    """
    if only_list:
        from budwood.bench.listing import listing

        contents = listing()
        show(contents, _describe_listing(contents), as_json=as_json)
        return
    if suite is None:
        raise BadParameter("name a suite. `budwood bench --list` shows them.", param_hint="SUITE")
    require_extra("bench")
    from budwood import Columns
    from budwood.bench.planning import Request
    from budwood.bench.running import report_name, run_suite

    use_threads(threads)
    request = Request(
        suite,
        profile,
        methods=[name.strip() for names in methods or () for name in names.split(",")],
        seeds=seeds,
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

    results = Table.of(report.results)
    yield f"{report.title} ({report.profile} profile)"
    if results.rows:
        yield from table(results.header, results.rows, text_columns=results.text_columns)
    if results.common:
        yield results.common
    if results.notes:
        yield "A marked row departs from the full protocol, so it reproduces no published figure."
    yield from (f"  [{number}] {note}" for number, note in enumerate(results.notes, start=1))
    yield f"Wrote {stem}.html and {stem}.json."


def _describe_listing(listing: "Listing") -> Iterator[str]:
    from budwood.bench.table import needs_in_words

    suites = [(suite.name, suite.title) for suite in listing.suites]
    yield from table(("Suite", "Experiment"), suites, text_columns=2)
    yield ""
    methods = [(each.name, each.runs_in, needs_in_words(each.needs)) for each in listing.methods]
    yield from table(("Method", "Runs in", "Needs"), methods, text_columns=3)
