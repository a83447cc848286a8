"""The templates that a path leads to: one file, or each stack in a `cdk.out` directory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from eventd.templates.document import Document, Map, read_document
from eventd.templates.errors import Mistake, placing
from eventd.templates.values import as_map, list_in, text_in

MAX_STAGE_DEPTH = 8
_MANIFEST = "manifest.json"
_SAM_NAMES = ("template.yaml", "template.yml", "template.json")


@dataclass(frozen=True)
class Source:
    name: str  # The stack's.
    path: Path
    document: Document
    assets: dict[str, Path] = field(default_factory=dict)  # By the key they would have in S3.
    environment: str = ""  # Of a CDK stack, as in aws://ACCOUNT/REGION.


def read_sources(name: str, path: Path) -> list[Source]:
    """A CDK app names its own stacks."""
    if not path.is_dir():
        assets = path.with_name(path.name.replace(".template.json", ".assets.json"))
        has_assets = assets != path and assets.is_file()
        return [Source(name, path, _read(path), _assets(assets) if has_assets else {})]
    for directory in (path, path / "cdk.out"):
        if (directory / _MANIFEST).is_file():
            return list(_assembly(directory, 0))
    for file in _SAM_NAMES:
        if (path / file).is_file():
            return read_sources(name, path / file)
    with placing(path):
        raise Mistake(f"the directory has no template.yaml, and no {_MANIFEST} from cdk synth")


def _read(path: Path) -> Document:
    with placing(path):
        return read_document(path)


def _assembly(directory: Path, depth: int) -> Iterator[Source]:
    with placing(directory / _MANIFEST):
        artifacts = _read(directory / _MANIFEST).root.section("artifacts")
        for key in artifacts:
            artifact = artifacts.section(key)
            kind, properties = artifact.get("type"), artifact.section("properties")
            if kind == "cdk:cloud-assembly":
                if depth == MAX_STAGE_DEPTH:
                    raise Mistake(f"stages are nested deeper than the limit of {MAX_STAGE_DEPTH}")
                yield from _assembly(directory / text_in(properties, "directoryName"), depth + 1)
            elif kind == "aws:cloudformation:stack":
                assets: dict[str, Path] = {}
                for needed in map(artifacts.section, map(str, list_in(artifact, "dependencies"))):
                    if needed.get("type") == "cdk:asset-manifest":
                        assets |= _assets(directory / text_in(needed.section("properties"), "file"))
                path = directory / text_in(properties, "templateFile")
                name, place = text_in(properties, "stackName", key), artifact.get("environment")
                yield Source(name, path, _read(path), assets, str(place or ""))


def _assets(manifest: Path) -> dict[str, Path]:
    found = {}
    with placing(manifest):
        files = _read(manifest).root.section("files")
        for asset in map(files.section, files):
            source: Map = asset.section("source")
            for place in asset.section("destinations").values() if "path" in source else ():
                key = text_in(as_map(place, "a destination", asset.line), "objectKey")
                found[key] = manifest.parent / text_in(source, "path")
    return found
