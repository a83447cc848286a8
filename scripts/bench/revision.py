"""Copies of the eventd package, and processes that are sure to run one of them."""

import compileall
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from scripts.bench.daemon import Daemon
from scripts.bench.first_control import FirstControl
from scripts.bench.harness import Unavailable, WrongResult
from tests.support.daemon import EVENTD

ROOT = Path(__file__).resolve().parents[2]
# The check is made in the measured process itself, since an installed eventd would run as well.
_LAUNCHER = """
import runpy, sys, eventd
wanted, module = sys.argv.pop(1), sys.argv.pop(1)
if list(eventd.__path__) != [wanted]:
    sys.exit(f"imported {eventd.__path__} instead of {wanted}")
runpy.run_module(module, run_name="__main__", alter_sys=True)
"""


def commit_of(revision):
    found = _git("rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}")
    return found.decode().strip()


@contextmanager
def trees(commit):
    """This checkout and a commit. Both are copied, so that they load alike and cannot change."""
    with tempfile.TemporaryDirectory(prefix="eventd-trees-") as directory:
        ours, theirs = Path(directory, "a"), Path(directory, "b")
        uncompiled = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "eventd", ours / "eventd", ignore=uncompiled)
        theirs.mkdir()
        archive = _git("archive", commit, "eventd")
        subprocess.run(["tar", "-x", "-C", theirs], input=archive, check=True)
        if not compileall.compile_dir(directory, quiet=1):
            raise WrongResult("eventd does not compile")
        yield Tree(ours), Tree(theirs)


def _git(*arguments):
    if not shutil.which("git"):
        raise Unavailable("git is not installed")
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=False)
    if done.returncode:
        raise Unavailable(done.stderr.decode().strip())
    return done.stdout


class Tree:
    """A directory that holds an eventd package."""

    def __init__(self, path):
        self._package = str(path / "eventd")
        self.has_first_protocol = not (path / "eventd/api/rest").exists()
        # With one hash seed, neither side is luckier with its sets and dictionaries.
        self.environment = {"PYTHONPATH": f"{path}:{ROOT}", "PYTHONHASHSEED": "0"}

    def command(self, module):
        """As `python -m`, without the working directory on the path."""
        return [sys.executable, "-P", "-c", _LAUNCHER, self._package, module]

    def daemon(self, config="", *flags):
        return _TreeDaemon(self, config, *flags)


class _TreeDaemon(Daemon):
    def __init__(self, tree, config, *flags):
        super().__init__(config, *flags, env=tree.environment)
        self.eventd = tree.command("eventd")
        if tree.has_first_protocol:
            self.control = FirstControl(self.control.address.control_socket)

    @property
    def command(self):
        return self.eventd + super().command[len(EVENTD) :]
