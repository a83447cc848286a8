"""Builds small functions from source text in which users' text never appears.

Every key and value is a parameter with a default, so the text depends only on a rule's shape,
and rules of one shape share a code object.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

from eventd.core.patterns.effort import Overrun
from eventd.core.patterns.model import LEAF_TYPES, NUMBERS

# NOTHING stands for a missing field: like one, an empty object holds no leaf.
_GLOBALS = {"NOTHING": {}, "NUMBERS": NUMBERS, "LEAF_TYPES": LEAF_TYPES, "Overrun": Overrun}
_MAX_SEPARATE_KEYS = 3  # Past this, one set operation is quicker than a look-up for each.
_key_sets: WeakValueDictionary[tuple[str, ...], frozenset[str]] = WeakValueDictionary()


class FunctionBuilder:
    def __init__(self, *parameters: str) -> None:
        self._parameters = parameters
        self._names: dict[int, str] = {}  # By the identity of the value.
        self._values: list[object] = []
        self._rare: list[object] = []
        self._lines: list[str] = []
        self._indent = " "

    def bind(self, value: object) -> str:
        """The name by which the function's text can refer to `value`."""
        if type(value) is str:
            value = _shared(value)
        if id(value) not in self._names:  # Each call loads every value, used or not.
            self._values.append(value)
            self._names[id(value)] = f"bound{len(self._values)}"
        return self._names[id(value)]

    def bind_rare(self, value: object) -> str:
        """The same for a value that most calls never use, and so should not pay to load."""
        self._rare.append(_shared(value) if type(value) is str else value)
        return f"rare[{len(self._rare) - 1}]"

    def assign(self, variable: str, expression: str) -> str:
        """Names are best used again, since each call sets up and clears every variable."""
        self.line(f"{variable} = {expression}")
        return variable

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._indent += " "
        yield
        self._indent = self._indent[:-1]

    def has_any(self, variable: str, keys: list[str], *, rare: bool = False) -> str:
        """An expression for whether the object in `variable` has one of `keys`."""
        bind = self.bind_rare if rare else self.bind
        if len(keys) > _MAX_SEPARATE_KEYS:
            shared = _key_sets.setdefault(tuple(sorted(keys)), frozenset(keys))
            return f"not {bind(shared)}.isdisjoint({variable})"
        return " or ".join(f"{bind(key)} in {variable}" for key in keys)

    def build(self) -> Callable[..., Any]:
        bound = dict(zip(self._names.values(), self._values, strict=True))
        if self._rare:
            bound["rare"] = tuple(self._rare)
        parameters = ", ".join([*self._parameters, *bound])
        text = "\n".join([f"def generated({parameters}):", *self._lines])
        return FunctionType(_compile(text), _GLOBALS, argdefs=tuple(bound.values()))


@lru_cache(maxsize=1024)
def _shared(key: str) -> str:
    """One copy of each common key, which then stays in the processor's cache."""
    return key


@lru_cache(maxsize=512)
def _compile(text: str) -> CodeType:
    module = compile(text, "<eventd pattern>", "exec")
    return next(const for const in module.co_consts if isinstance(const, CodeType))
