"""One data directory put through many deaths under load, and then judged by the ledger."""

import errno
import json
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from random import Random

from tests.durability.harness import endpoint_traffic, pipe_traffic
from tests.durability.harness.launcher import ForkedDaemon
from tests.durability.harness.ledger import Ledger
from tests.durability.harness.queue_traffic import QueueTraffic
from tests.durability.harness.traffic import FILES, QUICK, Traffic, configuration
from tests.support.daemon import eventually
from tests.support.webhook import Webhook

LONGEST_LIFE_S = 0.25
FAULTS = [
    (call, suffix, error)
    for call in ("write", "sync")
    for suffix in ("eventd.db-wal", ".jsonl")
    for error in (errno.EIO, errno.ENOSPC)
]


class Trial:
    def __init__(self, launcher, seed, *, faulty=False, sabotage=None):
        self.counts = Counter()
        self._random = Random(seed)
        self._answers = Random(seed)
        self._ledger = Ledger()
        self._stack = ExitStack()
        self._webhook = self._stack.enter_context(Webhook(self._answer))
        self.queues = QueueTraffic(visibility_s=1, clock_error_s=0.05)
        config = configuration(self._webhook) + self.queues.configuration(QUICK)
        # A sabotaged build must be caught by the part of the load that it is the control for.
        self.pipes = pipe_traffic.PipeTraffic(self._ledger, is_used=not sabotage)
        config += pipe_traffic.configuration(self._webhook, QUICK)
        is_used = sabotage in (None, endpoint_traffic.OLD_SECRET)
        self.endpoint = endpoint_traffic.EndpointTraffic(self._webhook, is_used=is_used)
        config += endpoint_traffic.CONFIGURATION
        flags = ("--http", "127.0.0.1:0")
        self._daemon = ForkedDaemon(launcher, config, *flags, faulty=faulty, sabotage=sabotage)
        self._stack.callback(self._daemon.close)
        self.traffic = Traffic(
            self._daemon, self._ledger, self.queues, self.pipes, self.endpoint, seed
        )
        self._start_s = 0.1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kill(self):
        """One kill in ten comes while the daemon is starting."""
        if self._random.random() < 0.1:
            self._daemon.spawn()
            time.sleep(self._random.uniform(0, self._start_s))
            self._daemon.kill()
            self.counts["kills during a start"] += 1
        else:
            with self._life():
                pass
        assert self._daemon.process.returncode == -signal.SIGKILL, self._last_lines()
        self.counts["kills"] += 1

    def cut_power(self):
        """Some cuts follow a kill, whose unsynced writes the next process reads as if safe."""
        for _ in range(self._random.choice([1, 1, 1, 2])):
            self.kill()
        self.counts["blocks lost"] += self._daemon.cut_power(
            self._random.choice([None, self._random])
        )
        self.counts["power cuts"] += 1

    def inject_fault(self, call, suffix, error):
        """A power cut follows the next start, to show up whatever the fault left unwritten."""
        disk = self._daemon.disk
        fatal = suffix == "eventd.db-wal" and (call, error) != ("write", errno.ENOSPC)
        before = disk.injected
        with self._life():
            disk.fail(call, suffix, error, skip=self._random.randrange(3))
            eventually(lambda: disk.injected > before)
            if fatal:
                assert "cannot use" in self._daemon.last_words()
        assert fatal or self._daemon.process.returncode == -signal.SIGKILL, self._last_lines()
        self.counts["faults"] += 1
        self.counts["faults that stopped the daemon"] += fatal
        self.cut_power()

    def verdict(self):
        """Lets the daemon finish its work, and compares."""
        daemon = self._daemon.start()

        def is_finished():
            self.queues.drain_some(daemon)  # Early, so that the waits overlap.
            daemon.wait()
            status = daemon.status()
            backlog = sum(target["backlog"] for target in status["targets"].values())
            is_piped = self.pipes.is_drained(status)
            return is_piped and not backlog and status["schedules"]["next_due"] is None

        # Twice, since a pipe may hand an event on between the parts of one status.
        eventually(lambda: is_finished() and is_finished(), 300)
        eventually(lambda: self.queues.drain_some(daemon), 300)
        self._collect_requests()
        for letter in daemon.dead_letters():
            self._ledger.dead_lettered(letter["target"], letter["event"])
        for target, name in FILES.items():
            self._collect_file(target, daemon.directory / name)
        breaches = self.queues.ledger.breaches() | self.pipes.breaches()
        of_webhooks = self.traffic.webhooks.breaches() | self.endpoint.breaches()
        return replace(
            self._ledger.verdict(), queue_breaches=breaches, webhook_breaches=of_webhooks
        )

    def losses_within(self, cuts, *, in_queues=False):
        """Cuts the power until the ledger shows a loss, for a build that should have some."""

        def lost():
            if in_queues:
                return self.queues.ledger.breaches().get("messages lost", [])
            return self._ledger.verdict().lost

        while not lost() and self.counts["power cuts"] < cuts:
            self.kill()
            self._daemon.cut_power()
            self.counts["power cuts"] += 1
            self.verdict()
            self._daemon.kill()
        return lost()

    def breaches_within(self, kills, name):
        """Kills until the queues' ledger shows that breach, for a build that should have it."""
        found = []
        while not found and self.counts["kills"] < kills:
            self.kill()
            found = self.queues.ledger.breaches(is_drained=False).get(name, [])
        return found

    def webhook_breaches_within(self, kills, name):
        """Likewise for webhooks, whose breaches show only once all has been delivered."""
        found = []
        while not found and self.counts["kills"] < kills:
            for _ in range(5):
                self.kill()
            found = self.verdict().webhook_breaches.get(name, [])
            self._daemon.kill()
        return found

    @contextmanager
    def _life(self):
        self._daemon.log_path.write_bytes(b"")
        began_s = time.monotonic()
        self._daemon.start()
        self._start_s, before = time.monotonic() - began_s, len(self._ledger)
        self.pipes.make_pipes(self._daemon)
        self.endpoint.renew(self._daemon)
        with self.traffic.flowing():
            try:
                # However busy the machine is, there is something to lose.
                eventually(lambda: len(self._ledger) > before)
                yield
                time.sleep(self._random.uniform(0, LONGEST_LIFE_S))
            finally:
                self._daemon.kill()
        self._collect_requests()

    def _answer(self, request):
        failing = self._answers.random() < (0.4 if request.path == "/flaky" else 0.05)
        return 400 if request.path == "/refusing" else 503 if failing else 200

    def _collect_requests(self):
        requests = self._webhook.requests[:]
        del self._webhook.requests[: len(requests)]
        for request in requests:
            if request.status == 200 and request.path == pipe_traffic.PATH:
                self.pipes.received(request.json)
            elif request.status == 200:
                target, body = request.path[1:], request.json
                key = body["detail"]["key"] if target == "ordered" else None
                self._ledger.received(target, body, key)
                if target == endpoint_traffic.TARGET:
                    self.endpoint.check(request)

    def _collect_file(self, target, path):
        if not path.exists():
            return
        with path.open("rb") as lines:
            for line in lines:
                try:
                    self._ledger.received(target, json.loads(line.decode()))
                except ValueError:
                    self.counts["damaged lines in files"] += 1

    def _last_lines(self):
        return self._daemon.log_path.read_text()[-3000:]
