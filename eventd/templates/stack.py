"""One template: which of its resources are made, in what order, and its outputs."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial

from eventd.config.stacks import Listed, LoadedStack, StackSettings
from eventd.config.values import suggestion
from eventd.core.units import shorten
from eventd.templates import sam
from eventd.templates.declarations import MAX_RESOURCES, Circle, Declared, in_order, read_declared
from eventd.templates.document import Map
from eventd.templates.errors import Mistake, Skipped, placing
from eventd.templates.identities import CUSTOM, NESTED, generated_name, identity_of, name_property
from eventd.templates.intrinsics import HIDDEN, IMPORT, Scope, Shared
from eventd.templates.making import Maker, Making
from eventd.templates.scratch import Scratch
from eventd.templates.sources import Source
from eventd.templates.values import as_map, as_text, check_keys, text_in

_SECTIONS = (
    *("AWSTemplateFormatVersion", "Description", "Metadata", "Parameters", "Rules", "Mappings"),
    *("Conditions", "Transform", "Globals", "Resources", "Outputs", "Hooks"),
)
_KNOWN_TRANSFORMS = ("AWS::Serverless", "AWS::LanguageExtensions")
_NO_POLICIES = "eventd enforces no policies"
_FOR_DEPLOYING = "it serves only a deployment to AWS"
_ONLY_AN_ARN = f"it gives an ARN and nothing more; {_NO_POLICIES}"


class Stack:
    def __init__(
        self, source: Source, settings: StackSettings, scratch: Scratch, shared: Shared
    ) -> None:
        self.report = LoadedStack(source.name, source.path)
        self.imports: set[str] = set()
        self.exports: dict[str, str] = {}  # The output that each is, by its name.
        self._source, self._settings = source, settings
        self._scratch, self._shared = scratch, shared
        self._declared: dict[str, Declared] = {}
        self._root = source.document.root
        with self.placing():
            self._check_sections()
            self._check_environment()
            daemon = scratch.catalog.config.daemon
            self._scope = Scope(source.name, self._root, settings.parameters, daemon, shared)
            self._declare()
            self._needs = {name: self._needs_of(each) for name, each in self._declared.items()}
            self._outputs = dict(self._active_outputs())

    def placing(self, line: int | None = None, subject: str = "") -> AbstractContextManager[None]:
        return placing(self._source.path, line, shorten(subject, 300), self._shared.hide)

    def make(self, makers: Mapping[str, Maker]) -> None:
        """The stacks that it imports from have been made."""
        ranks = {kind: rank for rank, kind in enumerate(makers)}
        try:
            order = in_order(self._needs, lambda name: ranks.get(self._declared[name].kind, -1))
        except Circle as circle:
            with self._at(self._declared[circle.first]):
                raise Mistake(f"resources depend on each other in a circle: {circle}") from None
        reasons = {}
        for declared in map(self._declared.__getitem__, order):
            with self._at(declared):
                reasons[declared.id] = self._make(declared, makers.get(declared.kind))
        for declared in self._declared.values():
            self._list(declared, reasons[declared.id])
        self._read_outputs()

    def _at(self, declared: Declared) -> AbstractContextManager[None]:
        return self.placing(declared.line, declared.subject or declared.id)

    def _warn(self, line: int, subject: str, warning: str) -> None:
        text = f"{self._source.path}:{line}: {shorten(subject, 300)}: {warning}"
        self.report.warnings.append(self._shared.hide(text))

    def _check_sections(self) -> None:
        root = self._root
        if not isinstance(root.get("Resources"), Map):
            raise Mistake("a template needs a map of Resources", root.line_of("Resources"))
        check_keys(root, _SECTIONS, partial(self._warn, root.line, "the template"))
        for parent, key, line in self._source.document.repeats:
            if parent is root["Resources"] or (parent is root and key == "Resources"):
                raise Mistake(f"{shorten(key)} is defined twice", line)
            self._warn(line, key, "it is given twice, and the last one counts")
        transforms = root.get("Transform") or []
        for each in transforms if isinstance(transforms, list) else [transforms]:
            if not (isinstance(each, str) and each.startswith(_KNOWN_TRANSFORMS)):
                self._warn(root.line_of("Transform"), "Transform", "eventd runs no macros")

    def _check_environment(self) -> None:
        """Given an `env`, CDK writes the account and the region into ARNs and patterns."""
        daemon = self._scratch.catalog.config.daemon
        account, _, region = self._source.environment.removeprefix("aws://").partition("/")
        wanted = [
            f'{key} = "{shorten(value)}"'
            for key, value in (("account", account), ("region", region))
            if value and not value.startswith("unknown-") and value != getattr(daemon, key)
        ]
        if wanted:
            self._warn(
                self._root.line,
                self._source.name,
                "it was made for another account or region, so ARNs and patterns that name those "
                f"miss; set {' and '.join(wanted)} under [daemon]",
            )

    def _declare(self) -> None:
        resources, globals_ = self._root.section("Resources"), self._root.section("Globals")
        if len(resources) > MAX_RESOURCES:
            raise Mistake(f"it has more than the limit of {MAX_RESOURCES:,} resources")
        for key in resources:
            line = resources.line_of(key)
            with self.placing(line, key):
                written = read_declared(resources, key)
                warn = partial(self._warn, line, key)
                for each in sam.expand(written, globals_, self._scope, warn):
                    if each.id != key and (each.id in resources or each.id in self._declared):
                        raise Mistake(f"SAM adds a resource {each.id} for it, and that id is taken")
                    if each.condition and not self._scope.holds(each.condition, line):
                        self._scope.absent[each.id] = each.condition
                        each.why_skipped = f"its condition {each.condition} is false"
                    self._declared[each.id] = each
                if len(self._declared) > 4 * MAX_RESOURCES:
                    raise Mistake(
                        f"SAM makes more than the limit of {4 * MAX_RESOURCES:,} resources"
                    )

    def _needs_of(self, declared: Declared) -> set[str]:
        if declared.why_skipped:
            return set()
        with self._at(declared):
            named = [(name, declared.line) for name in declared.depends_on]
            needs = self._resources_among([*named, *self._scope.references(declared.properties)])
            for name, _ in self._scope.references(declared.properties.get("ServiceToken")):
                if (helper := self._declared.get(name)) and helper.kind == "AWS::Lambda::Function":
                    helper.why_skipped = helper.why_skipped or _FOR_DEPLOYING
            return needs

    def _resources_among(self, references: list[tuple[str, int]]) -> set[str]:
        found = set()
        for name, line in references:
            if name.startswith(IMPORT):
                self.imports.add(name.removeprefix(IMPORT))
            elif name in self._declared:
                found.add(name)
            elif sam.may_add(name, self._declared) or self._has_macros:
                daemon = self._scratch.catalog.config.daemon
                self._scope.identities[name] = identity_of("", name, daemon)
            else:
                hint = suggestion(name, [*self._declared, *self._scope.values])
                raise Mistake(f"there is no parameter or resource {shorten(name)}{hint}", line)
        return found

    @property
    def _has_macros(self) -> bool:
        """Those would add resources whose ids cannot be known."""
        return any(key.startswith("Fn::") for key in self._root["Resources"])

    def _active_outputs(self) -> Iterator[tuple[str, Map]]:
        outputs = self._root.section("Outputs")
        for name in (name for name in outputs if not name.startswith("Fn::")):
            with self.placing(line := outputs.line_of(name), f"Outputs.{name}"):
                output = outputs.section(name)
                if "Condition" in output and not self._scope.holds(output["Condition"], line):
                    continue
                self._resources_among(list(self._scope.references(output.get("Value"))))
                self.exports[f"{self._source.name}.{name}"] = name
                with suppress(Skipped):
                    if "Export" in output:
                        export = as_map(self._scope.resolve(output["Export"]), "Export", line)
                        if self.exports.setdefault(text_in(export, "Name"), name) != name:
                            raise Mistake(f"another output has the export's name, {export['Name']}")
            yield name, output

    def _make(self, declared: Declared, maker: Maker | None) -> str | None:
        """Returns why it is skipped, if it is."""
        if declared.id in self._scope.absent:
            return declared.why_skipped
        reason, name = declared.why_skipped, ""
        self._scope.made_up.clear()
        try:
            key = name_property(declared.kind)
            given = Map(declared.line).take(declared.properties, key)
            name = text_in(self._scope.resolve(given), key, "")
        except Skipped as why:
            reason = reason or (str(why) if maker else None)
        except Mistake:
            if maker and not reason:
                raise
        name = name or generated_name(declared.kind, self._source.name, declared.id)
        identity = identity_of(declared.kind, name, self._scratch.catalog.config.daemon)
        if reason is None and maker is None:
            reason = _why_unsupported(declared.kind)
        elif reason is None and maker is not None:
            warn = partial(self._warn, declared.line, declared.subject or declared.id)
            parts = (self._source, self._settings, self._scope, self._shared, self._scratch)
            try:
                maker(Making(declared, identity, *parts, warn))
                identity.is_made = True
            except (Skipped, Mistake) as why:
                if isinstance(why, Mistake) and not self._scope.made_up:
                    raise
                reason = _with_remedy(str(why), self._scope.made_up)
        self._scope.identities[declared.id] = identity
        return reason and self._shared.hide(reason)

    def _list(self, declared: Declared, reason: str | None) -> None:
        is_absent = declared.id in self._scope.absent
        kind = declared.written_kind or declared.kind
        if reason is None:
            note = _ONLY_AN_ARN if kind.startswith("AWS::IAM::") else None
            if declared.written_kind:
                self.report.resources.append(Listed(declared.id, kind, "loaded", note))
        elif declared.written_kind or not is_absent:
            self.report.resources.append(listed := Listed(declared.id, kind, "skipped", reason))
            if not is_absent and reason not in (_NO_POLICIES, _FOR_DEPLOYING):
                self.report.worth_noting.append(listed)

    def _read_outputs(self) -> None:
        values: dict[str, str | Skipped] = {}
        for name, output in self._outputs.items():
            with self.placing(output.line, f"Outputs.{name}"):
                try:
                    value, is_secret = self._scope.resolve_marking(output.get("Value"))
                    values[name] = text = as_text(value, "Value", output.line_of("Value"))
                    self.report.outputs[str(name)] = HIDDEN if is_secret else text
                    self._shared.secrets.update([text] if is_secret else ())
                except Skipped as why:
                    values[name] = why
                    self._warn(output.line, f"Outputs.{name}", f"it is left out: {why}")
        self._shared.exports |= {export: values[name] for export, name in self.exports.items()}


def _with_remedy(reason: str, made_up: list[str]) -> str:
    paths = list(dict.fromkeys(made_up))[:20]
    flags = " ".join(f"--parameter {IMPORT}{shorten(path, 300)}=VALUE" for path in paths)
    return f"it needs a value from a skipped resource; give {flags} ({reason})" if paths else reason


def _why_unsupported(kind: str) -> str | None:
    if kind.startswith("AWS::IAM::"):
        return None
    if kind.endswith(("Policy", "::Permission")):
        return _NO_POLICIES
    if kind == "AWS::CDK::Metadata":
        return _FOR_DEPLOYING
    if kind.startswith(CUSTOM):
        return "eventd runs no custom resources"
    if kind in NESTED:
        return "eventd does not follow nested stacks; give its template a [stacks.NAME] table"
    return f"eventd has no {shorten(kind, 100)}"
