"""The configuration and its templates, for the commands that need no daemon."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from eventd.cli.options import WrongCall, text_option

if TYPE_CHECKING:
    from eventd.config.load import Config

Template = Annotated[
    Path | None, text_option("--template", "PATH", "A SAM or CloudFormation file, or cdk.out.")
]
Parameters = Annotated[
    list[str] | None, text_option("--parameter", "KEY=VALUE", "One of the template's; repeatable.")
]


def read_parameters(template: Path | None, given: list[str] | None) -> dict[str, str]:
    if given and template is None:
        raise WrongCall("--parameter goes with --template; in a file, use [stacks.NAME.parameters]")
    pairs = [text.partition("=") for text in given or ()]
    if not all(key and equals for key, equals, _ in pairs):  # Not quoted: it may be a secret.
        raise WrongCall("--parameter: write KEY=VALUE")
    try:
        return {key: value.encode().decode() for key, _, value in pairs}
    except UnicodeError:
        raise WrongCall("--parameter: a value is not UTF-8") from None


def read_whole(
    file: Path | None,
    template: Path | None = None,
    parameters: list[str] | None = None,
    *,
    read_secrets: bool = False,
) -> "Config":
    from eventd.config.load import Config, load_config  # The matcher is slow to import.
    from eventd.config.stacks import with_flags

    given = read_parameters(template, parameters)
    config = Config() if file is None else load_config(file, read_secrets=read_secrets)
    if not (stacks := with_flags(config.stacks, template, given)):
        return config
    from eventd.templates.load import with_templates  # YAML and botocore are slow to import.

    return with_templates(replace(config, stacks=stacks))


def routes_of(config: "Config") -> dict[str, Any]:
    """What a daemon with only this configuration would answer to `routes`."""
    from eventd.config.catalog import Catalog
    from eventd.config.pipe_wiring import with_sources
    from eventd.core.topology import describe_routes

    catalog = Catalog()
    catalog.configure(config)
    catalog.apply(config.resources(), ())
    return describe_routes(
        config.buses,
        config.rules.values(),
        config.schedules.values(),
        config.targets,
        catalog.target_for,
        lambda name: catalog.settings_for(name).summary,
        config.queues.values(),
        with_sources(catalog),
        {name: source.summary for name, source in config.sources.items()},
    )
