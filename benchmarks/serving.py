"""How quickly the server answers with 100,000 tracks, as the page asks: from another process, on one connection."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from harness import Figure
from large import repeated_london
from sentences import labelled

_HITS_ON_A_PAGE = 48
_CLIPS = 30
_FIRST_BYTES = {"Range": "bytes=0-262143"}

Clock = Callable[[], float]


def serving(data: Path, scratch: Path, kept: Path) -> Iterator[Figure]:
    with served(repeated_london(data, scratch).path) as (connection, _):
        yield from serving_figures(connection)


@contextmanager
def served(library: Path) -> Iterator[tuple[HTTPConnection, int]]:
    """A connection to a server that has loaded its models, and its process id."""
    command = [sys.executable, "-m", "roadsift", "serve", "--port", "0", "--json", "--library", library]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            told = json.loads("".join(takewhile(lambda line: line != "}\n", server.stdout)) + "}")
            connection = HTTPConnection("127.0.0.1", told["port"])
            while json.loads(_get(connection, "jobs"))["warming"]["state"] == "running":
                time.sleep(0.5)
            yield connection, server.pid
        finally:
            server.send_signal(signal.SIGINT)


def serving_figures(connection: HTTPConnection, clock: Clock = time.perf_counter) -> Iterator[Figure]:
    """No sentence and no clip is asked for twice, and the first of each is counted too."""
    get, best = partial(_get, connection), []

    def search(sentence: str) -> None:
        best.append(json.loads(get("search?" + urlencode({"q": sentence, "limit": _HITS_ON_A_PAGE})))[0])

    def play(track: str) -> None:
        get(f"tracks/{track}")
        get(f"tracks/{track}/clip")
        get(f"tracks/{track}/clip.mp4", _FIRST_BYTES)

    sentences = list(dict.fromkeys(row["sentence"] for part in ("development", "test") for row in labelled(part)))
    yield _figure("A sentence over HTTP", search, sentences, clock, at_most=150)
    tracks = list({(hit["camera"], hit["start"][:18]): hit["id"] for hit in best}.values())[:_CLIPS]
    yield _figure("From opening a hit to its clip's first 256 kB", play, tracks, clock, at_most=1000)


def _figure(measure: str, ask: Callable[[str], None], subjects: Sequence[str], clock: Clock, at_most: float) -> Figure:
    times = []
    for subject in subjects:
        began = clock()
        ask(subject)
        times.append(1000 * (clock() - began))
    beside = f"of {len(times)}; median {np.median(times):.0f}, first {times[0]:.0f}, slowest {max(times):.0f}"
    return Figure(f"{measure}: ms at the 95th percentile", np.percentile(times, 95), at_most=at_most, beside=beside)


def _get(connection: HTTPConnection, path: str, headers: dict[str, str] | None = None) -> bytes:
    connection.request("GET", f"/api/{path}", headers=headers or {})
    answer = connection.getresponse()
    content = answer.read()
    if answer.status >= 300:
        sys.exit(f"{path} failed: {content.decode()}")
    return content
