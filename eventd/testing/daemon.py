"""The process behind the pytest fixture: a daemon whose targets are files in its own directory.

Arguments: that directory, the configuration, where its relative paths start, "aws" or "", a
template or "", its parameters as JSON, and the names of the targets to leave as they are.
"""

import os
import signal
import sys
import threading
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from eventd.config.load import Config, read_config
from eventd.config.targets import FileTarget
from eventd.config.triggers import Trigger
from eventd.config.values import ConfigError, Converter, Secret, suggestion
from eventd.daemon import process
from eventd.testing.recordings import file_for_arn

# What would reach outside the test, or collide with another daemon.
_SHARED_SETTINGS = (
    *("http", "metrics", "socket_group", "store"),
    *("webhooks", "webhooks_tls_cert", "webhooks_tls_key"),
)
_STAND_IN_SECRET = "whsec_dGVzdGluZw=="
_IGNORING_HTTP = "ignoring daemon.http; for a port, call start_eventd with aws=True"


class _RecordedFunction(FileTarget, frozen=True, kw_only=True):
    triggers: list[Trigger]

    @property
    def is_function(self) -> bool:
        return True


def _private_config(file: Path, base: Path, directory: Path, real: list[str], aws: bool) -> Config:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ConfigError(f"{file}: {error}") from None
    original = read_config(document, Converter(base, read_secrets=False))
    for name in real:
        if name not in original.targets:
            raise ConfigError(f"there is no target {name!r}{suggestion(name, original.targets)}")
    files = {}
    targets: dict[str, dict[str, Any]] = document.get("targets", {})
    for number, (name, table) in enumerate(targets.items()):
        if name not in real and table["type"] not in ("bus", "queue"):
            files[name] = f"target-{number}.jsonl"
            targets[name] = {"type": "file", "path": str(directory / files[name])}
            targets[name] |= {"arn": table["arn"]} if "arn" in table else {}
    functions = [name for name, target in original.targets.items() if target.is_function]
    globs = [
        (f"arn:*:lambda:*:*:function:{name}{qualifier}", name)
        for name in functions
        for qualifier in ("", ":*")
        if not original.targets[name].arn
    ]
    globs += [(target.arn, name) for name, target in original.targets.items() if target.arn]
    facts = {
        "files": files,
        "globs": globs,
        "account": original.daemon.account,
        "region": original.daemon.region,
        "is_strict": original.daemon.aws_strict,
    }
    (directory / "targets.json").write_bytes(orjson.dumps(facts))
    for key in _SHARED_SETTINGS:
        document.get("daemon", {}).pop(key, None)
    for section in ("api", "aws"):
        document.pop(section, None)
    if original.sources:
        document.setdefault("daemon", {})["webhooks"] = "127.0.0.1:0"
    notes = _replace_missing_secrets(document.get("sources", {}), Converter(base))
    config = replace(read_config(document, Converter(base)), notes=notes)
    for name in files.keys() & functions:
        arn, triggers = original.targets[name].arn, getattr(original.targets[name], "triggers", [])
        path = directory / files[name]
        config.targets[name] = _RecordedFunction(path=path, arn=arn, triggers=triggers)
    if not aws:
        is_ignored = original.daemon.http is not None
        return replace(config, notes=(*notes, _IGNORING_HTTP) if is_ignored else notes)
    return replace(config, recorder=lambda arn: FileTarget(path=directory / file_for_arn(arn)))


def _replace_missing_secrets(sources: dict[str, Any], converter: Converter) -> tuple[str, ...]:
    """Tests seldom have production's secrets."""
    notes = []
    for name, table in sources.items():
        for key in table.keys() & {"secret", "previous_secret"}:
            try:
                converter.convert(table[key], Secret, f"sources.{name}.{key}")
            except ConfigError as error:
                has_user = table["verify"] == "basic" and "username" not in table
                table[key] = "testing:" * has_user + _STAND_IN_SECRET
                notes.append(f"{error}; using {table[key]}")
    return tuple(notes)


def _stop_with_parent() -> None:
    """Standard input ends when the tests' process does, even if that is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    directory, file, base = map(Path, sys.argv[1:4])
    aws, template, parameters, *real = sys.argv[4:]
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    process.run(
        process.Options(
            config=file,
            data_dir=directory / "data",
            socket=directory / "events.sock",
            http="127.0.0.1:0" if aws else None,
            manual_clock=True,
            template=Path(template) if template else None,
            parameters=orjson.loads(parameters),
            on_outputs=lambda found: (directory / "outputs.json").write_bytes(orjson.dumps(found)),
            on_listening=lambda ports: (directory / "ports.json").write_bytes(orjson.dumps(ports)),
            load=lambda path: _private_config(path, base, directory, real, bool(aws)),
        )
    )


if __name__ == "__main__":
    main()
