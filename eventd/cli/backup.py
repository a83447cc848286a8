"""`eventd backup`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from eventd.cli.options import Json, Socket, control
from eventd.cli.output import Failure, report
from eventd.client.address import Remote
from eventd.config.paths import DATABASE_NAME
from eventd.runtime import files

app = typer.Typer()


@app.command()
def backup(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Made if need be.")],
    as_json: Json = False,
    socket: Socket = None,
) -> None:
    """Write a consistent copy of the data while the daemon runs.

    To restore, run a daemon on the copy. The configuration is not in it.

    Examples:
    $ eventd backup /srv/backups/monday
    $ eventd run --config eventd.toml --data-dir /srv/backups/monday
    """
    daemon = control(socket)
    if isinstance(daemon.address, Remote):
        raise Failure("a backup is taken only by the control socket; give --socket, not EVENTD_URL")
    daemon.call("clock/now")  # So that no directory is made for a daemon that is not there.
    # Even a stray write-ahead log would be applied to the copy.
    if any(directory.glob(f"{DATABASE_NAME}*")):
        raise Failure(f"{directory} already holds eventd's data; give a new directory")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=directory) as scratch:
        copy = Path(scratch, DATABASE_NAME)
        copy.touch(mode=0o600)
        with copy.open("wb") as file:
            size_bytes = daemon.download("backup", file)
        files.sync_path(copy)
        copy.rename(directory / DATABASE_NAME)
    files.sync_path(directory)
    answer = {"directory": str(directory), "bytes": size_bytes}
    report(as_json, answer, f"Wrote {size_bytes:,} bytes to {directory}.")
