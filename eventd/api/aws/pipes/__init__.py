"""The `pipes` service."""

from eventd.api.aws.call import Operation
from eventd.api.aws.pipes import pipes, tags

OPERATIONS: dict[str, Operation] = {
    "CreatePipe": pipes.create,
    "DescribePipe": pipes.describe,
    "UpdatePipe": pipes.update,
    "DeletePipe": pipes.delete,
    "ListPipes": pipes.list_pipes,
    "StartPipe": pipes.start,
    "StopPipe": pipes.stop,
    "ListTagsForResource": tags.list_tags,
    "TagResource": tags.tag,
    "UntagResource": tags.untag,
}
