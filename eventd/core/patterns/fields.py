"""The fields that one node of the index looks at, as a tree with tables at its paths."""

from collections.abc import Callable, Iterator
from typing import Any

from eventd.core.patterns.codegen import FunctionBuilder
from eventd.core.patterns.filing import filings
from eventd.core.patterns.leaves import elements
from eventd.core.patterns.model import Condition, Path, exact_key
from eventd.core.patterns.tables import ExactTable, Found, Table

Probe = Callable[[Any, Found], None]

# Past these, walking the event is as quick, and generating code would slow each addition.
MAX_GENERATED_FIELDS = 48
MAX_GENERATED_DEPTH = 8
MAX_GENERATED_ELEMENTS = 32


class Field:
    """One path: the tables for its leaves, and the paths below it."""

    __slots__ = ("children", "size", "tables")

    def __init__(self) -> None:
        self.children: dict[str, Field] = {}
        self.tables: dict[type[Table], Table] = {}
        self.size = 0  # How many fields lie below this one.

    def add(self, condition: Condition, item: object) -> bool:
        """File `item` under a condition, and say whether that took a new table."""
        trail = self._trail(condition.path)
        tables = trail[-1].tables
        before = len(tables)
        for kind, key in filings(condition):
            if kind not in tables:
                tables[kind] = kind()
            tables[kind].add(key, item)
        return len(tables) != before

    def remove(self, condition: Condition, item: object) -> bool:
        """Undo `add`, and say whether that freed a table."""
        trail = self._trail(condition.path)
        tables = trail[-1].tables
        before = len(tables)
        for kind, key in filings(condition):
            tables[kind].remove(key, item)
            if not tables[kind]:
                del tables[kind]
        for key in reversed(condition.path):
            field = trail.pop()
            if field.tables or field.children:
                break
            del trail[-1].children[key]
            for above in trail:
                above.size -= 1
        return len(tables) != before

    def _trail(self, path: Path) -> list["Field"]:
        trail = [self]
        for key in path:
            if key not in trail[-1].children:
                trail[-1].children[key] = Field()
                for above in trail:
                    above.size += 1
            trail.append(trail[-1].children[key])
        return trail

    def walk(self, value: Any, found: Found) -> None:
        """Find the items whose conditions accept a leaf in `value`, whatever its shape."""
        if type(value) is list:
            leaves = {}
            for element in elements(value):
                if isinstance(element, dict):
                    self.walk(element, found)
                elif self.tables:
                    leaves[exact_key(element)] = element
            for table in self.tables.values():
                table.find_each([x for x in leaves.values() if type(x) in table.leaf_types], found)
        elif not isinstance(value, dict):
            for table in self.tables.values():
                if type(value) in table.leaf_types:
                    table.find(value, found)
        elif children := self.children:
            for key in value:
                if key in children:
                    children[key].walk(value[key], found)
                elif "." in key and (field := self._descend(key)):
                    field.walk(value[key], found)

    def _descend(self, dotted_key: str) -> "Field | None":
        field = self
        for key in dotted_key.split("."):
            if key not in field.children:
                return None
            field = field.children[key]
        return field

    def paths_below(self) -> Iterator[str]:
        for key, child in self.children.items():
            yield key
            yield from (f"{key}.{rest}" for rest in child.paths_below())


def compile_probe(root: Field) -> Probe:
    """A quicker `root.walk`, which handles the usual shapes and hands `walk` the rest.

    With an exact table on a.b, and calling the bound values by what they hold, it is:

        if "a.b" in event:
            root.walk(event, found)
        else:
            a = event.get("a", NOTHING)
            if isinstance(a, dict):
                b = a.get("b", NOTHING)
                if type(b) is str:
                    if b in buckets:
                        found |= buckets[b]
                elif ...

    It holds the tables themselves, so it needs replacing only when one comes or goes.
    """
    if root.size > MAX_GENERATED_FIELDS:
        return root.walk
    code = FunctionBuilder("event", "found")
    _write_object(code, root, "event", depth=0)
    return code.build()


def _write_object(code: FunctionBuilder, field: Field, variable: str, depth: int) -> None:
    dotted = [path for path in field.paths_below() if "." in path]
    if not dotted:
        _write_members(code, field, variable, depth)
        return
    with code.block(f"if {code.has_any(variable, dotted)}"):
        code.line(f"{code.bind(field)}.walk({variable}, found)")
    with code.block("else"):
        _write_members(code, field, variable, depth)


def _write_members(code: FunctionBuilder, field: Field, variable: str, depth: int) -> None:
    for key, child in field.children.items():
        value = code.assign(f"{variable}.get({code.bind(key)}, NOTHING)")
        walk = f"{code.bind(child)}.walk({{}}, found)".format
        if depth == MAX_GENERATED_DEPTH or (child.tables and child.children):
            code.line(walk(value))
            continue
        if child.tables:
            _write_leaf(code, child, value)
        else:
            with code.block(f"if isinstance({value}, dict)"):
                _write_object(code, child, value, depth + 1)
            if child.size == len(child.children):  # Only here, or each level would double the code.
                short = f"type({value}) is list and len({value}) <= {MAX_GENERATED_ELEMENTS}"
                with code.block(f"elif {short}"), code.block(f"for element in {value}"):
                    with code.block("if isinstance(element, dict)"):
                        _write_members(code, child, "element", depth + 1)
                    code.line(f"else: {walk('element')}")
        code.line(f"elif {value} is not NOTHING: {walk(value)}")


def _write_leaf(code: FunctionBuilder, field: Field, value: str) -> None:
    keyword = "if"
    for leaf_type, test in ((str, "is str"), (int, "in NUMBERS")):
        tables = [table for table in field.tables.values() if leaf_type in table.leaf_types]
        if not tables:
            continue
        with code.block(f"{keyword} type({value}) {test}"):
            for table in tables:
                if isinstance(table, ExactTable):
                    buckets = code.bind(table.buckets)
                    code.line(f"if {value} in {buckets}: found |= {buckets}[{value}]")
                else:
                    code.line(f"{code.bind(table.find)}({value}, found)")
        keyword = "elif"
