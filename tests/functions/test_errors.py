from pathlib import Path

import pytest

from eventd.targets.functions.errors import FunctionError
from eventd.targets.redaction import Redactor


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        (
            "Unable to import module 'src.app': No module named 'boto3'",
            "; install it for /bin/python, or name a Python that has it "
            "as `interpreter` in the function's or the stack's table",
        ),
        (
            "Cannot find package '@aws-sdk/client-sqs' imported from app.mjs",
            "; run npm install @aws-sdk/client-sqs in the function's directory",
        ),
        ("Unable to import module 'src.app': No module named 'src'", ""),
    ],
)
def test_a_missing_library_comes_with_the_remedy(message, remedy):
    error = FunctionError(message, []).with_remedy("src/app.handler", "/bin/python")
    assert error.message == message + remedy


def test_half_a_surrogate_pair_costs_neither_the_message_nor_the_stack():
    body = rb'{"errorType": "Error", "errorMessage": "cut \ud83d", "trace": ["at f (/c/a.js:1)"]}'
    error = FunctionError.read(body, Path("/c"), Redactor([]))
    assert error.reason == "Error: cut ?; at f (a.js:1)"
