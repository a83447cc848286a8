"""`eventd init`. Its templates are links to the files in `config/`, which a wheel holds in full."""

import os
import re
import shlex
import sys
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from eventd.cli.output import Failure, say, warn

CONFIG_NAME = "eventd.toml"
NAMES = (CONFIG_NAME, "eventd.service", "eventd.socket")
SYSTEM_ROOT = Path("/etc")
SYSTEM_DIRECTORY = SYSTEM_ROOT / "eventd"
HIDDEN_FROM_SERVICE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")

app = typer.Typer()


@app.command()
def init(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="Where to write; made if need be.")
    ] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a starter configuration and systemd units.

    The units name this installation of eventd, and the configuration in DIR.

    Examples:
    $ eventd init && eventd run --config eventd.toml
    $ sudo eventd init /etc/eventd
    """
    place = directory.resolve()
    existing = [name for name in NAMES if os.path.lexists(place / name) and not force]
    if len(existing) == len(NAMES):
        raise Failure(f"{place} already has {', '.join(NAMES)}; to replace them, add --force")
    is_system = place.is_relative_to(SYSTEM_ROOT)
    output = "/var/log/eventd/" if is_system else ""  # The service cannot write under /etc.
    changes = {
        '"../.run/': f'"{output}',
        "/usr/bin/env eventd": " ".join(map(_unit_word, _own_command())),
        f"--config {SYSTEM_DIRECTORY / CONFIG_NAME}": "--config "
        + _unit_word(str(place / CONFIG_NAME).replace("$", "$$")),
    }
    place.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        if name in existing:
            say(f"Kept {directory / name}, which exists; --force would replace it")
        else:
            (place / name).write_bytes(os.fsencode(_filled(name, changes)))
            say(f"Wrote {directory / name}")
    _advise(place, directory, is_system)


def _filled(name: str, changes: dict[str, str]) -> str:
    template = (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")
    return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], template)


def _own_command() -> list[str]:
    script = Path(sys.executable).with_name("eventd")
    return [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "eventd"]


def _unit_word(text: str) -> str:
    """One argument of a command line in a unit."""
    text = re.sub(r'[\x00-\x1f"\\]', lambda found: f"\\x{ord(found[0]):02x}", text)
    text = text.replace("%", "%%")
    return text if re.fullmatch(r"[\w/.+-]+", text) else f'"{text}"'


def _advise(place: Path, directory: Path, is_system: bool) -> None:
    say()
    if not is_system:
        say(f"To try it:         eventd run --config {shlex.quote(str(directory / CONFIG_NAME))}")
        say(f"For a service:     sudo eventd init {SYSTEM_DIRECTORY}")
        return
    units = shlex.join(str(place / name) for name in NAMES[1:])
    say("To start the service:")
    say("  useradd --system --user-group --home-dir /var/lib/eventd eventd")
    say(f"  systemctl enable --now {units}")
    for path in dict.fromkeys((sys.prefix, sys.base_prefix)):
        if any(map(Path(path).is_relative_to, HIDDEN_FROM_SERVICE)):
            warn(f"warning: the service's sandbox hides {path}; install under /opt or /usr")
