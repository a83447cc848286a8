"""`eventd run`, `check` and `reload`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from eventd.cli.options import Json, Socket, WrongCall, control, real_now_ms, text_option
from eventd.cli.output import Failure, counted, report, warn
from eventd.config import paths

app = typer.Typer()


@app.command()
def run(
    context: typer.Context,
    config: Annotated[Path | None, text_option("--config", "FILE", "The configuration.")] = None,
    data_dir: Annotated[
        Path | None, text_option("--data-dir", "DIR", "Where events are kept.")
    ] = None,
    socket: Annotated[
        Path | None, text_option("--socket", "PATH", "The events socket; control.sock is by it.")
    ] = None,
    http: Annotated[
        str | None, text_option("--http", "HOST:PORT", "Serve the AWS API here.")
    ] = None,
    store: Annotated[
        str | None, text_option("--store", "URL", "Join the cluster in this PostgreSQL database.")
    ] = None,
    clock: Annotated[
        Literal["real", "manual"], typer.Option(help="A manual one is for tests.")
    ] = "real",
) -> None:
    """Run the daemon in the foreground.

    Flags beat the configuration. With none, it uses the XDG directories, or
    systemd's, and ~/.config/eventd/eventd.toml if that exists.

    Examples:
    $ eventd run --config eventd.toml
    $ eventd run --http 127.0.0.1:4010 --data-dir ./data --clock manual
    $ eventd run --config eventd.toml --store postgresql://db1,db2/eventd
    """
    from eventd.daemon.tuning import collect_garbage_seldom

    collect_garbage_seldom()  # Before the imports, which are most of a start.
    from eventd.config.values import parse_address
    from eventd.daemon import process

    try:
        if http is not None:
            parse_address(http)
    except ValueError as error:
        raise WrongCall(f"--http: {error}") from None
    socket = socket or context.find_root().params["socket"]
    raise typer.Exit(
        process.run(process.Options(config, data_dir, socket, http, clock == "manual", store))
    )


@app.command()
def check(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="By default, the one that run reads.")
    ] = None,
    skip_secrets: Annotated[
        bool, typer.Option("--skip-secrets", help="Do not read secrets' files and variables.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Validate a configuration, with no daemon.

    Also warns of what is legal but seldom meant, such as a rule with no
    target or a key that a pattern repeats.

    Examples:
    $ eventd check eventd.toml
    $ eventd check --skip-secrets /etc/eventd/eventd.toml
    """
    from eventd.config.load import load_config
    from eventd.config.store_url import urls_by_host

    file = file or paths.default_config()
    config = load_config(file, read_secrets=not skip_secrets)
    if (store := config.daemon.store) is not None and (store.in_place or not skip_secrets):
        try:
            urls_by_host(store.value)
        except ValueError as error:
            raise Failure(f"{file}: daemon.store: {error}") from None
    warnings = config.warnings(real_now_ms())
    counts = {"rule": len(config.rules), "target": len(config.targets)}
    counts["schedule"] = len(config.schedules)
    _warn_of([] if as_json else warnings)
    report(
        as_json,
        {f"{noun}s": count for noun, count in counts.items()} | {"warnings": warnings},
        f"{file} is valid: " + ", ".join(counted(count, noun) for noun, count in counts.items()),
    )


@app.command()
def reload(as_json: Json = False, socket: Socket = None) -> None:
    """Make the daemon read its configuration again.

    All of the file takes effect, or none of it. SIGHUP does the same, but
    reports only to the log.

    Examples:
    $ eventd reload
    """
    answer = control(socket).call("reload")
    _warn_of([] if as_json else answer["warnings"])
    report(as_json, answer, "Reloaded.")


def _warn_of(warnings: list[str]) -> None:
    for warning in warnings:
        warn(f"warning: {warning}")
