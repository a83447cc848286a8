"""A daemon with functions, and pipes on it as boto3 makes them."""

import json
import tempfile
from pathlib import Path

from tests.aws.support import ROLE, Aws
from tests.queues.support import Queues
from tests.support.daemon import whole_lines
from tests.support.moto_server import ACCOUNT, REGION, unique_name

CODE = Path(__file__).parent / "code"
LOGS = f"arn:aws:logs:{REGION}:{ACCOUNT}:log-group:"
TO_FILE = '[targets.out]\ntype = "file"\npath = "out.jsonl"\narn = "*:out-*"\n'


def function_table(name, notes, handler="handler", more=""):
    return (
        f'[targets.{name}]\ntype = "function"\nhandler = "app.{handler}"\ndirectory = "{CODE}"\n'
        f'env = {{ NOTES = "{notes}", PYTHONDONTWRITEBYTECODE = "1" }}\n{more}\n'
    )


def batching(size=None, window=None, *patterns):
    block = {"BatchSize": size, "MaximumBatchingWindowInSeconds": window}
    filters = [{"Pattern": json.dumps(each)} for each in patterns]
    return {"SqsQueueParameters": block, "FilterCriteria": {"Filters": filters}}


def fill(queue, *texts, group=None):
    """In one transaction for each ten."""
    entries = [{"MessageBody": text, "MessageGroupId": group} for text in texts]
    for start in range(0, len(entries), 10):
        assert not queue.send_batch(*entries[start : start + 10]).get("Failed")


class Pipes(Queues):
    """`{notes}` in its configuration is where functions write."""

    def __init__(self, config="", *, is_manual=True, **options):
        notes = tempfile.TemporaryDirectory(prefix="eventd-notes-")
        self.notes = Path(notes.name)
        flags = ("--clock", "manual") if is_manual else ()
        Aws.__init__(self, config.replace("{notes}", notes.name), *flags, **options)
        self._resources.enter_context(notes)

    def start(self, timeout_s=60):
        super().start(timeout_s)
        self.pipes = self.client("pipes")
        return self

    def pipe(self, source, target, source_parameters=None, **members):
        """Returns its name. Members that are a target's parameters go into that block."""
        own = ("Name", "DesiredState", "Enrichment", "EnrichmentParameters", "Tags", "Description")
        request = {"Name": unique_name()} | {k: members.pop(k) for k in own if k in members}
        self.pipes.create_pipe(
            Source=getattr(source, "arn", source),
            Target=getattr(target, "arn", target),
            RoleArn=ROLE,
            SourceParameters=source_parameters,
            TargetParameters=members,
            **request,
        )
        return request["Name"]

    def facts(self, pipe):
        self.wait()
        return self.status()["pipes"][pipe]

    def left(self, queue):
        """Each message's body and count of receives, once pipes have done what they can."""
        self.wait()
        found = self.control.stream("queue/peek", name=queue.name)
        return [(each["body"], each["receives"]) for each in found]

    def bodies(self, queue):
        return [body for body, _ in self.left(queue)]

    def noted(self, function):
        return whole_lines(self.notes / f"{function}.jsonl")

    def calls(self, function, queue):
        """The bodies in each of a function's calls for one queue."""
        self.wait()
        batches = [x["Records"] if isinstance(x, dict) else x for x in self.noted(function)]
        ours = [batch for batch in batches if batch[0].get("eventSourceARN") == queue.arn]
        return [[record["body"] for record in batch] for batch in ours]
