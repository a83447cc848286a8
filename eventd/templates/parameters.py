"""A template's parameters: their values, checked against their own constraints."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

from eventd.config.values import Secret
from eventd.core.units import shorten
from eventd.templates.document import Map
from eventd.templates.errors import Mistake, Skipped
from eventd.templates.values import as_text, list_in, number_in, text_in

UNREAD = "unread-secret"  # Stands in for one that `check --skip-secrets` left alone.


@dataclass
class Parameters:
    values: dict[str, Any] = field(
        default_factory=dict
    )  # Text, a list of it, or why it is unknown.
    secrets: dict[str, str] = field(default_factory=dict)  # By the parameter's name.


def read_parameters(declared: Map, given: Mapping[str, Secret]) -> Parameters:
    found = Parameters(secrets={name: x.value for name, x in given.items() if not x.in_place})
    missing = []
    for name in declared:
        rules = declared.section(name)
        kind = text_in(rules, "Type", "String")
        if name in given:
            text = value_of(given[name])
        elif kind.startswith("AWS::SSM::Parameter::Value"):  # Its default is only a name in SSM.
            found.values[name] = Skipped(f"{name} is kept in SSM; give --parameter {name}=VALUE")
            continue
        elif "Default" in rules:
            default = rules["Default"] or ""
            items = default if isinstance(default, list) else [default]
            text = ",".join(as_text(item, "Default", rules.line_of("Default")) for item in items)
        else:
            missing.append(name)
            continue
        if text_in(rules, "NoEcho", "").lower() == "true":
            found.secrets[name] = text
        is_list = "List" in kind
        items = [item.strip() for item in text.split(",")] if is_list else [text]
        # Defaults are often placeholders that break their own rules, in parts that go unused.
        for item in items if name in given and text != UNREAD else ():
            if problem := _breach(item, rules, "Number" in kind):
                advice = text_in(rules, "ConstraintDescription", "")
                problem += f" ({advice})" if advice else ""
                raise Mistake(f"the parameter {name} must {problem}", declared.line_of(name))
        found.values[name] = items if is_list else text
    if missing:
        flags = " ".join(f"--parameter {shorten(name)}=VALUE" for name in missing[:20])
        raise Mistake(
            f"a parameter with no default needs a value; give {flags}", declared.line_of(missing[0])
        )
    return found


def value_of(given: Secret) -> str:
    return given.value if given.was_read else UNREAD


def _breach(text: str, rules: Map, is_number: bool) -> str | None:
    allowed = [as_text(x, "AllowedValues", rules.line) for x in list_in(rules, "AllowedValues")]
    if allowed and text not in allowed:
        return f"be one of {shorten(', '.join(allowed), 300)}"
    if len(text) < (least := number_in(rules, "MinLength", 0, 0, 2**31)):
        return f"have at least {least} characters"
    if len(text) > (most := number_in(rules, "MaxLength", 2**31, 0, 2**31)):
        return f"have at most {most} characters"
    try:
        if (pattern := text_in(rules, "AllowedPattern", "")) and not re.fullmatch(pattern, text):
            return f"match {shorten(pattern, 300)}"
    except re.error:
        pass  # It is in Java's dialect.
    try:
        if is_number and Decimal(text) < Decimal(low := text_in(rules, "MinValue", "-Inf")):
            return f"be at least {low}"
        if is_number and Decimal(text) > Decimal(high := text_in(rules, "MaxValue", "Inf")):
            return f"be at most {high}"
    except InvalidOperation:
        return "be a number"
    return None
