"""`roadsift serve`: the page."""

import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from roadsift.cli.options import AsJson, LibraryPath
from roadsift.cli.output import print_json, say

if TYPE_CHECKING:
    from roadsift.web.server import Site

app = typer.Typer(rich_markup_mode=None)


@app.command()
def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8642, or any that is free.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="ROADSIFT_TOKEN", metavar="TEXT", help="Default: a new one, if one is needed.")
    ] = None,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the page, if run in a terminal.")] = True,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Serve the page and its JSON API."""
    from roadsift.workers.memory import share_heaps

    share_heaps()  # before any thread starts

    from roadsift.web.jobs import is_any_job_running
    from roadsift.web.server import Site

    with suppress(KeyboardInterrupt):
        site = Site(library or context.obj, host, port, token)
        _announce(site, browser, as_json)
        site.run()
    # Loading the models can take minutes, and loses nothing if cut short. Python's own way out would crash beneath it.
    if is_any_job_running():
        os._exit(0)


def _announce(site: "Site", browser: bool, as_json: bool) -> None:
    import webbrowser

    if as_json:
        print_json({"url": site.url, "port": site.port, "token": site.token})
    else:
        print(f"The page is at {site.url}")
    sys.stdout.flush()
    say("Press Ctrl+C to stop." + " Whoever has that link can use the library." * bool(site.token), "dim")
    # A token would show in the list of processes, and without a screen a text browser would take the terminal.
    if browser and sys.stdout.isatty() and not site.token and _has_screen():
        threading.Thread(target=webbrowser.open, args=[site.url], daemon=True).start()


def _has_screen() -> bool:
    return sys.platform != "linux" or any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
