"""The OpenAPI document, made from the types that check requests and type the answers."""

import inspect
import re
from collections.abc import AsyncGenerator
from functools import cache
from typing import Any, get_args, get_origin

import msgspec

from eventd.api.rest.operations import OPERATIONS, Operation
from eventd.client import answers
from eventd.client.routes import JSON, JSON_LINES, MAX_ITEMS, Body
from eventd.runtime.node import version

Schema = dict[str, Any]
_REFERENCE = "#/components/schemas/{name}"
_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@cache
def document() -> Schema:
    kinds = [answers.Error, *map(_answer_type, OPERATIONS)]
    (error, *schemas), components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    refusal = {"description": "A refusal.", "content": {JSON: {"schema": error}}}
    paths: dict[str, Schema] = {}
    for operation, schema in zip(OPERATIONS, schemas, strict=True):
        described = _describe(operation, schema)
        described["responses"]["default"] = refusal
        paths.setdefault(operation.route.path, {})[operation.route.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "eventd", "version": version()},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _is_stream(operation: Operation) -> bool:
    return get_origin(operation.answer) is AsyncGenerator


def _answer_type(operation: Operation) -> Any:
    """Of a stream, a line's; and None for a file."""
    if not _is_stream(operation):
        return operation.answer
    part = get_args(operation.answer)[0]
    return get_args(part)[0] if get_origin(part) is list else None


def _describe(operation: Operation, answer: Schema) -> Schema:
    summary, _, more = inspect.cleandoc(operation.function.__doc__ or "").partition("\n\n")
    content = {JSON_LINES if _is_stream(operation) else JSON: {"schema": answer}}
    needs = operation.needs
    described: Schema = {
        "operationId": re.sub("[/-]", "_", operation.name),
        "tags": [operation.route.path.split("/")[2]],
        "summary": summary,
        "description": f"{more}\n\nNeeds: {needs}.".strip(),
        "responses": {
            str(operation.status): {
                "description": "Done.",
                "content": _FILE if _answer_type(operation) is None else content,
            }
        },
    }
    if needs in ("nothing", "the control socket"):
        described["security"] = []
    return described | _describe_request(operation)


def _describe_request(operation: Operation) -> Schema:
    route, arguments = operation.route, _object_schema(operation.arguments)
    in_path = re.findall(r"{(\w+)}", route.path)
    described: Schema = {
        "parameters": [
            {
                "name": key,
                "in": "path" if key in in_path else "query",
                "required": key in arguments["required"],
                "schema": _without_null(schema),
            }
            for key, schema in arguments["properties"].items()
            if key in in_path or route.body is not Body.ARGUMENTS
        ]
    }
    if route.body is Body.NONE:
        return described
    body = _object_schema(operation.document or operation.arguments, leaving=in_path)
    if route.method == "PATCH":  # What is left out stays as it is.
        body["required"] = []
        for schema in body["properties"].values():
            schema.pop("default", None)
    for key in body["properties"].keys() & {"detail", "event"}:  # Kept as text, and checked later.
        body["properties"][key] = {"type": "object"}
    content = {JSON: {"schema": body}}
    if route.body is Body.ITEMS:
        many = {"type": "array", "items": body, "maxItems": MAX_ITEMS}
        content = {
            JSON: {"schema": {"anyOf": [body, many]}},
            JSON_LINES: {"schema": {"type": "string"}},
        }
    is_required = route.body is not Body.ARGUMENTS or bool(body["required"])
    return described | {"requestBody": {"required": is_required, "content": content}}


def _object_schema(kind: type, leaving: list[str] | None = None) -> Schema:
    # The hook is for durations and times, which are written as text.
    _, components = msgspec.json.schema_components(
        [kind], schema_hook=lambda _: {"type": "string"}, ref_template="{name}"
    )
    schema = _inlined(components[kind.__name__], components)
    kept = {key: x for key, x in schema["properties"].items() if key not in (leaving or ())}
    required = [key for key in schema["required"] if key in kept]
    return {
        "type": "object",
        "properties": kept,
        "required": required,
        "additionalProperties": False,
    }


def _inlined(part: Any, components: Schema) -> Any:
    if isinstance(part, list):
        return [_inlined(each, components) for each in part]
    if not isinstance(part, dict):
        return part
    part = components[part["$ref"]] if "$ref" in part else part
    return {key: _inlined(each, components) for key, each in part.items()}


def _without_null(schema: Schema) -> Schema:
    """A query has no null: the key is left out instead."""
    return next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)
