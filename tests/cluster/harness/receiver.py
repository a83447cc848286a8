"""The HTTP server behind every target, and the configuration that leads to it."""

from tests.support.webhook import Webhook

RULED_ARN = "arn:aws:lambda:us-east-1:123456789012:function:ruled"
SHARDS = 4
_QUICK = 'backoff_first = "10ms"\nbackoff_max = "100ms"'
_FAILING_ONE_IN = {"flaky": 3, "ordered": 16}  # Events, and only at their first attempt.
_TARGETS = {
    "all": "shards = 3",
    "ordered": f'shards = {SHARDS}\norder_by = "$.detail.key"',
    "flaky": "shards = 2",
    "refusing": "",
    "forwarded": "",
    "ruled": f'arn = "{RULED_ARN}"',
}


class Receiver(Webhook):
    """An event names its targets in `detail.to`, and every event of a trial goes to `all`."""

    def __init__(self, ledger):
        self._ledger = ledger
        self._failed = set()
        super().__init__(self._answer)

    @property
    def configuration(self):
        """History is short, so that sweeping never rests."""
        targets = "".join(
            f'[targets.{name}]\ntype = "http"\nurl = "{self.url}/{name}"\n{_QUICK}\n{keys}\n'
            for name, keys in _TARGETS.items()
        )
        rules = "".join(
            f'[rules.{name}]\npattern.detail.to = ["{name}"]\ntargets = ["{name}"]\n'
            for name in ("all", "ordered", "flaky", "refusing")
        )
        return f"""
            [daemon]
            history = "5s"
            dedup_window = "24h"
            [buses.side]
            [targets.forward]
            type = "bus"
            bus = "side"
            [rules.forward]
            pattern.detail.to = ["forwarded"]
            targets = ["forward"]
            [rules.forwarded]
            bus = "side"
            pattern.source = ["test"]
            targets = ["forwarded"]
            {targets}
            {rules}
        """

    def _answer(self, request):
        self.requests.clear()
        target, event = request.path[1:], request.json
        if target == "refusing":
            return 400
        number = event["detail"].get("n")
        fails_once = target in _FAILING_ONE_IN and number % _FAILING_ONE_IN[target] == 0
        if fails_once and (number, target) not in self._failed:
            self._failed.add((number, target))
            return 500
        self._ledger.received(target, event)
        return 200
