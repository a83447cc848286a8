"""The `eventd` command."""

from pathlib import Path

import typer

app = typer.Typer()


@app.callback()
def _root() -> None:
    """Amazon EventBridge as one self-hosted daemon."""


@app.command()
def run(
    config: Path | None = None,
    data_dir: Path | None = None,
    socket: Path | None = None,
    http: str | None = None,
    clock: str = "real",
) -> None:
    from eventd import daemon

    daemon.run(daemon.Options(config, data_dir, socket, http, clock == "manual"))


def main() -> None:
    app()
