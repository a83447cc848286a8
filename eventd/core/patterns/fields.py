"""The fields that one node of the index looks at, as a tree with tables at its paths."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from eventd.core.patterns import effort
from eventd.core.patterns.checks import Test
from eventd.core.patterns.codegen import FunctionBuilder
from eventd.core.patterns.columns import Column
from eventd.core.patterns.effort import Overrun, Work, room_of
from eventd.core.patterns.filing import filings
from eventd.core.patterns.model import Condition, Path, exact_key
from eventd.core.patterns.tables import Items, Table

# Past these, walking the event is as quick, and generating code would slow each addition.
MAX_GENERATED_FIELDS = 48
MAX_GENERATED_DEPTH = 8
MAX_GENERATED_ELEMENTS = 32
MAX_GENERATED_TABLES = 64
ELEMENT_SHARE = 8  # A walk inside one element of an array gets this fraction of the room.
PROBE_WORK = 600  # Of compiling, for each field.
SEARCHED_LEAVES = 256  # Between two reports of work.


class Field:
    """One path: the tables for its leaves, and the paths below it."""

    __slots__ = ("children", "overlapping", "size", "tables")

    def __init__(self) -> None:
        self.children: dict[str, Field] = {}
        self.tables: dict[type[Table], Table] = {}
        self.overlapping = 0  # How many conditions here could find one leaf twice.
        self.size = 0  # How many fields lie below this one.

    def add(self, condition: Condition, item: object) -> bool:
        """File `item` under a condition, and say whether a probe must be compiled again."""
        field = self._find(condition.path) or self._trail(condition.path)[-1]
        changed = False
        for kind, key in filings(condition):
            table = field.tables.get(kind)
            if table is None:
                table = field.tables[kind] = kind()
                changed = True
            before = table.shape()
            table.add(key, item)
            changed |= table.shape() != before
        if _may_overlap(condition):
            changed |= not field.overlapping
            field.overlapping += 1
        return changed

    def remove(self, condition: Condition, item: object) -> bool:
        """Undo `add`, and say whether a probe must be compiled again."""
        trail = self._trail(condition.path)
        field = trail[-1]
        before = field._shape()
        for kind, key in filings(condition):
            field.tables[kind].remove(key, item)
            if not field.tables[kind]:
                del field.tables[kind]
        field.overlapping -= _may_overlap(condition)
        changed = field._shape() != before
        for key in reversed(condition.path):
            field = trail.pop()
            if field.tables or field.children:
                break
            del trail[-1].children[key]
            for above in trail:
                above.size -= 1
        return changed

    def _shape(self) -> object:
        return [table.shape() for table in self.tables.values()], self.overlapping > 0

    def _trail(self, path: Path) -> list["Field"]:
        trail = [self]
        for key in path:
            if key not in trail[-1].children:
                trail[-1].children[key] = Field()
                for above in trail:
                    above.size += 1
            trail.append(trail[-1].children[key])
        return trail

    def walk(self, value: Any, found: Items, share: int = 1) -> None:
        """Append, once each, the items whose conditions accept a leaf in `value`."""
        items: set[Any] = set()
        self._gather(value, items, room_of(found) // share)
        found += items

    def accepting(self, value: Any, room: int) -> set[Any]:
        """The items that `walk` would append."""
        items: set[Any] = set()
        self._gather(value, items, room)
        return items

    def _gather(self, value: Any, found: set[Any], room: int) -> int:
        """It returns the room left."""
        if isinstance(value, dict):
            if children := self.children:
                room -= 2 + len(value) // 2
                if room < 0:
                    raise Overrun
                for key in value:
                    if key in children:
                        room = children[key]._gather(value[key], found, room)
                    elif "." in key and (field := self._find(key.split("."))):
                        room = field._gather(value[key], found, room)
        elif type(value) is list:
            leaves = {}
            arrays = [value]
            for array in arrays:
                room -= len(array)
                if room < 0:
                    raise Overrun
                for element in array:
                    if isinstance(element, dict):
                        room = self._gather(element, found, room)
                    elif type(element) is list:
                        arrays.append(element)
                    elif self.tables:
                        leaves[exact_key(element)] = element
            for table in self.tables.values():
                fitting = [leaf for leaf in leaves.values() if type(leaf) in table.leaf_types]
                room = table.find_each(fitting, found, room)
        else:
            for table in self.tables.values():
                if type(value) in table.leaf_types:
                    items: Items = []
                    room -= 2 + (table.find(value, items) or 0) + len(items) // 4
                    found.update(items)
        return room

    def search(self, root: Column, found: set[Any], room: int) -> Work[None]:
        """`walk` in steps, over an event's columns."""
        pairs = [(self, root)]
        for field, column in pairs:
            if field.children:
                keys = yield from column.keys()
                fewer = keys if len(keys) < len(field.children) else field.children
                room -= len(fewer) + 4 * len(column.dotted_keys)
                if room < 0:
                    raise Overrun
                for key in fewer:
                    yield 2
                    if key in keys and key in field.children:
                        pairs.append((field.children[key], (yield from column.child(key))))
                for key in column.dotted_keys:
                    yield 4
                    if below := field._find(key.split(".")):
                        pairs.append((below, (yield from column.child(key))))
            for table in field.tables.values():
                if len(column.leaves) * table.find_work() > room:
                    raise Overrun
                for start in range(0, len(column.leaves), SEARCHED_LEAVES):
                    leaves = column.leaves[start : start + SEARCHED_LEAVES]
                    fitting = [leaf for leaf in leaves if type(leaf) in table.leaf_types]
                    given = min(room, 2 * effort.STEP_WORK)
                    work = given - table.find_each(fitting, found, given) + table.start_work()
                    room -= work
                    yield work + len(leaves)

    def count_tables(self) -> int:
        return len(self.tables) + sum(child.count_tables() for child in self.children.values())

    def _find(self, path: Iterable[str]) -> "Field | None":
        field = self
        for key in path:
            if key not in field.children:
                return None
            field = field.children[key]
        return field

    def paths_below(self) -> Iterator[str]:
        for key, child in self.children.items():
            yield key
            yield from (f"{key}.{rest}" for rest in child.paths_below())


def _may_overlap(condition: Condition) -> bool:
    return bool(condition.operators) and len(condition.operators) + len(condition.values) > 1


def compile_probe(root: Field) -> Test:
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
                        found += buckets[b]
                elif ...

    It holds the tables themselves, so it needs replacing only when one comes or goes.
    """
    if root.size > MAX_GENERATED_FIELDS or root.count_tables() > MAX_GENERATED_TABLES:
        return lambda event, _, found: root.walk(event, found)
    code = FunctionBuilder("event", "check", "found")
    _write_object(code, root, "event", depth=0)
    return code.build()


def probe_work(root: Field) -> int:
    return 0 if root.size > MAX_GENERATED_FIELDS else PROBE_WORK * root.size


def _write_object(code: FunctionBuilder, field: Field, variable: str, depth: int) -> None:
    dotted = [path for path in field.paths_below() if "." in path]
    if not dotted:
        _write_members(code, field, variable, depth)
        return
    with code.block(f"if {code.has_any(variable, dotted)}"):
        code.line(f"{code.bind_rare(field)}.walk({variable}, found)")
    with code.block("else"):
        _write_members(code, field, variable, depth)


def _write_members(code: FunctionBuilder, field: Field, variable: str, depth: int) -> None:
    share = ELEMENT_SHARE if variable == "element" else 1
    for key, child in sorted(field.children.items()):
        value = code.assign(f"value{depth}", f"{variable}.get({code.bind(key)}, NOTHING)")
        walk = f"{code.bind_rare(child)}.walk({{}}, found, {{}})".format
        if depth == MAX_GENERATED_DEPTH or (child.tables and child.children):
            code.line(walk(value, share))
            continue
        if child.tables:
            _write_leaf(code, child, value)
        else:
            with code.block(f"if type({value}) is dict"):
                _write_object(code, child, value, depth + 1)
            if child.size == len(child.children):  # Only here, or each level would double the code.
                short = f"type({value}) is list and len({value}) <= {MAX_GENERATED_ELEMENTS}"
                with (
                    code.block(f"elif {short}"),
                    _without_repeats(code, "before_array"),
                    code.block(f"for element in {value}"),
                ):
                    with code.block("if type(element) is dict"):
                        _write_members(code, child, "element", depth + 1)
                    code.line(f"else: {walk('element', ELEMENT_SHARE)}")
        code.line(f"elif {value} is not NOTHING: {walk(value, share)}")


def _write_leaf(code: FunctionBuilder, field: Field, value: str) -> None:
    keyword = "if"
    for leaf_type, test in ((str, "is str"), (int, "in NUMBERS")):
        tables = [table for table in field.tables.values() if leaf_type in table.leaf_types]
        if not tables:
            continue
        with (
            code.block(f"{keyword} type({value}) {test}"),
            _without_repeats(code, "before_leaf") if field.overlapping else nullcontext(),
        ):
            for table in sorted(tables, key=lambda table: type(table).__name__):
                table.write_find(code, value)
        keyword = "elif"


@contextmanager
def _without_repeats(code: FunctionBuilder, start: str) -> Iterator[None]:
    code.assign(start, "len(found)")
    yield
    code.line(f"if len(found) > {start} + 1: found[{start}:] = set(found[{start}:])")
