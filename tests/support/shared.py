"""Conformance cases and the reference workload, read from a `shared` folder beside the checkout."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
ABSENT = "the conformance data is not in a `shared` folder beside the checkout"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=ABSENT)


def cases(file_name, **wanted):
    """The lines of one conformance file whose keys have the `wanted` values."""
    if not SHARED.is_dir():
        pytest.skip(ABSENT)
    with (SHARED / "conformance" / file_name).open(encoding="utf-8") as lines:
        found = [case for case in map(json.loads, lines) if wanted.items() <= case.items()]
    assert found, f"no case in {file_name} has {wanted}"
    return found
