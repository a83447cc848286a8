"""`eventd migrate`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from eventd.cli.options import Json, WrongCall, text_option
from eventd.cli.output import Failure, counted, emit, say
from eventd.config import paths

_STEPS = 1_000

app = typer.Typer()


@app.command()
def migrate(
    data_dir: Annotated[
        Path | None, text_option("--data-dir", "DIR", "The stopped daemon's directory.")
    ] = None,
    to: Annotated[str | None, text_option("--to", "URL", "An empty PostgreSQL database.")] = None,
    config: Annotated[
        Path | None, text_option("--config", "FILE", "Take data_dir and store from this file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Move a stopped daemon's data into PostgreSQL, for a cluster.

    All of it moves or none does, so after any failure, run it again. Flags
    beat the configuration, which is found as run finds it.

    Examples:
    $ eventd migrate --data-dir ./data --to postgresql://db1,db2/eventd
    $ eventd migrate --config /etc/eventd/eventd.toml --data-dir /var/lib/eventd
    """
    from eventd.cli.display import progress
    from eventd.config.daemon import DaemonSettings
    from eventd.config.load import load_config
    from eventd.core.errors import StoreError
    from eventd.daemon import migration

    if config is None and paths.default_config().is_file():
        config = paths.default_config()
    settings = load_config(config, read_secrets=to is None).daemon if config else DaemonSettings()
    if to is None:
        if settings.store is None:
            raise WrongCall("give --to URL, or a --config that has `store` under [daemon]")
        to = settings.store.value
    directory = data_dir or settings.data_dir or paths.default_data_dir()
    try:
        with progress("Migrating", _STEPS) as update:
            moved = migration.migrate(
                directory,
                to,
                settings.dedup_window_ms,
                lambda share, table: update(int(share * _STEPS), table),
            )
    except StoreError as error:
        raise Failure(str(error)) from None

    counts, place = moved.counts, f"PostgreSQL at {moved.server}"
    contents = [
        counted(counts["events"], "event"),
        counted(counts["backlog"], "waiting delivery", "waiting deliveries"),
        counted(counts["dead"], "dead letter"),
        counted(counts["schedules"], "schedule"),
        counted(counts["archived"], "archived event"),
        counted(counts["messages"], "queued message"),
    ]
    lines = [
        f"{directory} was already migrated to {place}."
        if moved.was_done
        else f"Migrated {directory} to {place}: {', '.join(contents)}.",
        "Next, with the same configuration: "
        f"eventd run --data-dir {shlex.quote(str(directory))} --store URL",
        f"{directory / paths.DATABASE_NAME} is unchanged; delete it once the cluster works.",
    ]
    answer = {"directory": str(directory), "server": moved.server, "already_done": moved.was_done}
    if as_json:
        emit(answer | counts)
    else:
        for line in lines:
            say(line)
