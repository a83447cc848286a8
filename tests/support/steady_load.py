"""Senders that keep a daemon busy while a test does something else to it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.daemon import event, eventually


@contextmanager
def steady_load(daemon, at_once, senders=1):
    """Gives a list of the ids acknowledged, which is complete once the block has ended."""
    ids, ended = [], threading.Event()

    def keep_sending():
        while not ended.is_set():
            ids.extend(daemon.put(*[event()] * at_once))

    with ThreadPoolExecutor(senders) as pool:
        sending = [pool.submit(keep_sending) for _ in range(senders)]
        try:
            eventually(lambda: ids or any(each.done() for each in sending))
            yield ids
        finally:
            ended.set()
        for each in sending:
            each.result()
