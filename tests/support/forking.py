"""Real daemon processes that skip the imports, which are most of a start. See forker.py."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

AWS_API = "eventd.api.http_listener"
_IMPORTED_FOR = {"--http": AWS_API, "--store": "eventd.store.postgres.store"}
# These differ from test to test, and no import reads them.
_READ_LATE = ("PYTEST_CURRENT_TEST", "EVENTD_SOCKET")


class Forker:
    def __init__(self, environment, *preloaded, module="tests.support.forker"):
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", module, *preloaded],
            cwd=Path(__file__).parents[2],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def fork(self, arguments, log, environment, **more):
        log.touch()
        arguments = list(map(os.fspath, arguments))
        places = {"log": str(log), "directory": str(Path.cwd())}
        return _Forked(self, arguments=arguments, environment=environment, **places, **more)

    def ask(self, **request):
        with self._lock:
            print(json.dumps(request), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())


class Forkers(ExitStack):
    """Forks only daemons that then have what a new interpreter would have imported and read."""

    def __init__(self, environment):
        super().__init__()
        self._environment = _read_early(environment)
        self._forkers = {}
        self._starting = threading.Lock()

    def suit(self, environment):
        return _read_early(environment) == self._environment

    def fork(self, arguments, log, environment, earlier_starts):
        """Two forkers take turns, so that a restart changes the hash seed, as a real one does."""
        modules = tuple(module for flag, module in _IMPORTED_FOR.items() if flag in arguments)
        key = (modules, earlier_starts % 2)
        with self._starting:
            if key not in self._forkers:
                self._forkers[key] = self.enter_context(Forker(self._environment, *modules))
        return self._forkers[key].fork(arguments, log, environment)


def _read_early(environment):
    return {name: value for name, value in environment.items() if name not in _READ_LATE}


class _Forked:
    """As much of Popen as the tests use. Only `poll` reaps it, so till then its pid is its own."""

    def __init__(self, forker, **request):
        self._forker = forker
        self._reaping = threading.Lock()
        self.pid = forker.ask(**request)
        self.returncode = None

    def poll(self):
        with self._reaping:
            if self.returncode is None:
                self.returncode = self._forker.ask(poll=self.pid)
            return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("eventd run", timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        with self._reaping:
            if self.returncode is None:
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
