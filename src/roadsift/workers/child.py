"""The program of a local worker. Orders come on stdin, and news goes out on stdout."""

import ctypes
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from roadsift.workers.worker import Order, Worker

GREETING = b"roadsift worker\n"
"""Ends whatever was printed while Python started, as a sitecustomize module may."""
_PR_SET_PDEATHSIG = 1


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # The end of stdin says so too, but a decoder that hangs may keep Python from noticing.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "wb")
    replies.write(GREETING)
    os.dup2(2, 1)  # what a library prints must not end up among the replies
    worker, writing = Worker(), threading.Lock()

    def answer(lane: int, order: Order) -> None:
        try:
            reply = pickle.dumps((lane, worker.obey(lane, order)))
            with writing:
                replies.write(reply)
                replies.flush()
        except Exception:  # The parent has gone, or would wait for ever.
            os._exit(1)

    threads = ThreadPoolExecutor()
    try:
        while True:
            threads.submit(answer, *pickle.load(sys.stdin.buffer))
    except (EOFError, pickle.UnpicklingError):
        os._exit(0)  # without waiting for jobs
