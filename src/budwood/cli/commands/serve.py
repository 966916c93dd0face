from typing import Annotated

from typer import Option

from budwood.cli import options
from budwood.cli.computing import use_threads, warn_if_fast
from budwood.cli.output import show
from budwood.extras import require_extra

MEGABYTE = 1_000_000


def serve(
    folder: options.ModelFolder,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    teach: Annotated[
        bool, Option("--teach", help="Let the page and the API change the model.")
    ] = False,
    token: Annotated[
        str | None,
        Option(
            metavar="SECRET",
            envvar="BUDWOOD_TOKEN",
            help="What all but a prediction must present. --teach needs one beyond loopback.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A host name that leads to this server. May be repeated."),
    ] = None,
    max_upload: Annotated[
        int, Option(min=1, metavar="MB", help="The largest request to /predict.")
    ] = 32,
    queue: Annotated[
        int, Option(min=1, metavar="N", help="Predictions under way before the next gets 503.")
    ] = 64,
    backbone: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A new model's backbone, as for `learn`, or where an old model's has moved.",
        ),
    ] = None,
    image_size: options.ImageSize = None,
    fast: options.Fast = False,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Answer over HTTP, and on a web page.

    It follows the model as other commands update it, and runs until Ctrl-C. With --teach, the
    folder may be new: the page then makes the model.
    """
    require_extra("serve")

    from budwood.serve import Settings, address_of, create_app, listen, server_for

    names = tuple(allow_host or ())
    settings = Settings(host, max_upload * MEGABYTE, queue, teach, token, names, fast)
    warn_if_fast(fast)
    use_threads(threads)
    app = create_app(folder, settings, device, backbone, image_size)
    with listen(host, port) as listener:
        url = address_of(listener)
        lines = [
            f"Serving {folder} at {url}, with teaching {'on' if teach else 'off'}.",
            f"The API is described at {url}/docs. Ctrl-C stops the server.",
        ]
        show({"url": url}, lines, as_json=as_json)
        server_for(app).run([listener])
