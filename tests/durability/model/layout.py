"""The model's configurations, and where each says an event should go."""

from dataclasses import dataclass
from pathlib import Path

from hypothesis import strategies as st

from eventd.config.load import read_config
from eventd.config.values import Converter

NAMES = ("a", "b", "c")  # These come and go. `far`, behind `forward`, and `all` are always there.
PERIOD_MS = 60_000
HISTORY_BYTES = 6_000
TARGET_SETTINGS = st.sampled_from(
    [
        {},
        {"order_by": "$.detail.key"},
        {"ordered": True},
        {"order_by": "$.detail.key", "max_retries": 1},
        {"max_retries": 2},
        {"max_retries": 0, "concurrency": 1},
        {"max_age": "30s"},
        {"max_age": "30s", "ordered": True},
        {"max_backlog": 4},
        {"max_backlog": 4, "when_full": "drop-oldest"},
        {"max_backlog": 2, "when_full": "drop-oldest", "order_by": "$.detail.key"},
    ]
)
OWN_POLICY_ARN = "arn:aws:lambda:us-east-1:123456789012:function:a"


@dataclass(frozen=True)
class Layout:
    targets: dict  # The settings of those of NAMES that exist.

    def config(self):
        hook = {"type": "http", "url": "http://127.0.0.1:1/", "concurrency": 3}  # Never called.
        hook |= {"backoff_first": "4s", "backoff_max": "40s"}
        targets = {name: hook | keys for name, keys in self.targets.items()}
        if "a" in targets:
            targets["a"] |= {"arn": OWN_POLICY_ARN}
        targets["forward"] = {"type": "bus", "bus": "side"}
        rules = {
            name: {"pattern": {"detail": {"to": [name]}}, "targets": [name]} for name in targets
        }
        everything = {"pattern": {"source": ["test"]}}
        rules["all"] = everything | {"targets": ["all"]}
        rules["far"] = everything | {"bus": "side", "targets": ["far"]}
        tick = {"source": "test", "detail-type": "Tick", "detail": {"to": ["b"], "key": 0}}
        document = {
            "daemon": {"history": "20s", "history_size": f"{HISTORY_BYTES}B"},
            "buses": {"side": {}},
            "targets": targets | {"all": hook, "far": hook},
            "rules": rules,
            "schedules": {"tick": {"expression": "rate(1 minute)", "missed": "all", "event": tick}},
        }
        return read_config(document, Converter(Path()))

    def targets_of(self, bus, event):
        if event["source"] != "test":
            return []
        if bus == "side":
            return ["far"]
        wanted = event["detail"]["to"]
        found = ["all", *(name for name in (*self.targets, "forward") if name in wanted)]
        if "api" in wanted:
            found.append("a" if "a" in self.targets else OWN_POLICY_ARN)
        return sorted(found)
