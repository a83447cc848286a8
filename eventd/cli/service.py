"""`eventd run`, `check` and `reload`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from eventd.cli.offline import Parameters, Template, read_parameters, read_whole
from eventd.cli.options import Json, Socket, WrongCall, control, real_now_ms, text_option
from eventd.cli.output import Failure, counted, emit, report, say, warn
from eventd.config import paths

if TYPE_CHECKING:
    from eventd.config.stacks import LoadedStack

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
        str | None,
        text_option("--http", "HOST:PORT", "Serve the AWS API, the HTTP API and the console."),
    ] = None,
    store: Annotated[
        str | None, text_option("--store", "URL", "Join the cluster in this PostgreSQL database.")
    ] = None,
    clock: Annotated[
        Literal["real", "manual"], typer.Option(help="A manual one is for tests.")
    ] = "real",
    template: Template = None,
    parameters: Parameters = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Reload when a file or a function's code changes.")
    ] = False,
) -> None:
    """Run the daemon in the foreground.

    Flags beat the configuration. With none, it uses the XDG directories, or
    systemd's, and ~/.config/eventd/eventd.toml if that exists.

    Examples:
    $ eventd run --config eventd.toml
    $ eventd run --template template.yaml --parameter Stage=dev --watch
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
    given = read_parameters(template, parameters)
    options = process.Options(
        config, data_dir, socket, http, clock == "manual", store, template, given, watch
    )
    raise typer.Exit(process.run(options))


@app.command()
def check(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="By default, the one that run reads.")
    ] = None,
    skip_secrets: Annotated[
        bool, typer.Option("--skip-secrets", help="Do not read secrets' files and variables.")
    ] = False,
    template: Template = None,
    parameters: Parameters = None,
    as_json: Json = False,
) -> None:
    """Validate a configuration or a template, with no daemon.

    Also warns of what is legal but seldom meant, such as a rule with no
    target or a key that a pattern repeats. Lists a template's resources as
    loaded or skipped, and its outputs.

    Examples:
    $ eventd check eventd.toml
    $ eventd check --skip-secrets /etc/eventd/eventd.toml
    $ eventd check --template cdk.out --json
    """
    from eventd.config.store_url import urls_by_host
    from eventd.config.values import ConfigError

    if file is None and (template is None or paths.default_config().is_file()):
        file = paths.default_config()
    if file is not None and (file.suffix in (".yaml", ".yml", ".json") or file.name == "cdk.out"):
        hint = f"; for a template, use --template {file}"
    else:
        hint = ""
    try:
        config = read_whole(file, template, parameters, read_secrets=not skip_secrets)
    except ConfigError as error:
        raise Failure(f"{error}{hint}") from None
    if (store := config.daemon.store) is not None and (store.in_place or not skip_secrets):
        try:
            urls_by_host(store.value)
        except ValueError as error:
            raise Failure(f"{file}: daemon.store: {error}") from None
    warnings = config.warnings(real_now_ms())
    counts = {"rule": len(config.rules), "target": len(config.targets)}
    counts["schedule"] = len(config.schedules)
    if config.sources:
        counts["source"] = len(config.sources)
    if as_json and template is not None:
        _warn_of(warnings)
        for stack in config.loaded:
            for listed in stack.resources:
                emit(listed._asdict() | ({"stack": stack.name} if config.loaded[1:] else {}))
        return
    _warn_of([] if as_json else warnings)
    for stack in () if as_json else config.loaded:
        _show_stack(stack)
    report(
        as_json,
        {f"{noun}s": count for noun, count in counts.items()} | {"warnings": warnings},
        f"{template or file} is valid: "
        + ", ".join(counted(count, noun) for noun, count in counts.items()),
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


def _show_stack(stack: "LoadedStack") -> None:
    say(f"Stack {stack.name}")
    id_width = min(48, max((len(each.id) for each in stack.resources), default=0))
    for each in stack.resources:
        reason = f": {each.reason}" if each.state == "skipped" else ""
        say(f"  {each.state:7}  {each.id:{id_width}}  {each.type}{reason}")
    for name, value in stack.outputs.items():
        say(f"  output   {name} = {' '.join(value.splitlines())}")


def _warn_of(warnings: list[str]) -> None:
    for warning in warnings:
        warn(f"warning: {warning}")
