"""Flags that the tools share."""

import argparse
import importlib.util
from pathlib import Path


def positive(text):
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def add_workload(parser):
    parser.add_argument(
        "--workload",
        metavar="PATH",
        type=load_workload,
        default=str(Path(__file__).with_name("workload.py")),
        help="a Python file with rules(n, seed) and events(m, n_rules, seed), in place of ours",
    )


def load_workload(path):
    spec = importlib.util.spec_from_file_location("workload", path)
    if spec is None or not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"{path} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not (hasattr(module, "rules") and hasattr(module, "events")):
        raise argparse.ArgumentTypeError(f"{path} must define rules() and events()")
    return module
