"""Reading all that the operator has named: the configuration file, and the templates."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import structlog

from eventd.config import paths
from eventd.config.load import Config
from eventd.config.stacks import with_flags
from eventd.core.queue_urls import at_endpoint

MAX_LOGGED = 50  # Of one stack's skipped resources.

log = structlog.get_logger()


class ConfigReader:
    def __init__(
        self,
        path: Path | None,
        load: Callable[[Path], Config],
        template: Path | None,
        parameters: dict[str, str],
    ) -> None:
        if path is None and paths.default_config().is_file():
            path = paths.default_config()
        self._path, self._load = path, load
        self._template, self._parameters = template, parameters
        self.files: list[Path] = []  # Those named at the last reading, even if that failed.

    def read(self) -> Config:
        """Raises ConfigError."""
        path = self._path
        config = Config(is_absent=self._template is None) if path is None else self._load(path)
        stacks = with_flags(config.stacks, self._template, self._parameters)
        self.files = [*([path] if path else []), *(each.template for each in stacks.values())]
        if not stacks:
            return config
        from eventd.templates.load import with_templates  # YAML and botocore are slow to import.

        return with_templates(replace(config, stacks=stacks))


def outputs_of(config: Config, endpoint: str | None) -> dict[str, dict[str, str]]:
    """By stack. A queue's URL leads to `endpoint`."""
    region, account = config.daemon.region, config.daemon.account
    return {
        stack.name: {
            name: at_endpoint(text, region, account, endpoint) if endpoint else text
            for name, text in stack.outputs.items()
        }
        for stack in config.loaded
    }


def log_stacks(config: Config, before: Config | None, endpoint: str | None) -> None:
    """Only those that a reload has changed."""
    outputs = outputs_of(config, endpoint)
    for stack in config.loaded:
        if before is not None and stack in before.loaded:
            continue
        skipped = sum(each.state == "skipped" for each in stack.resources)
        loaded = len(stack.resources) - skipped
        log.info("stack", stack=stack.name, loaded=loaded, skipped=skipped, endpoint=endpoint)
        for each in stack.worth_noting[:MAX_LOGGED]:
            log.warning("skipped", stack=stack.name, id=each.id, type=each.type, reason=each.reason)
        for name, value in outputs[stack.name].items():
            log.info("output", stack=stack.name, name=name, value=value)
