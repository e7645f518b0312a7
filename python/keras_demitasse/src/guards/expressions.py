"""The operands of instructions, such as `config.layers[index]`, and what is done with them.

Python does not show a frame's value stack, so these are evaluated again from its variables.
"""

import dataclasses
import importlib.util
import numbers
import sys
import types
from collections.abc import Callable
from typing import Any, Protocol

from keras_demitasse.src.guards import calls, lookup
from keras_demitasse.src.guards.closures import ClosureAccesses
from keras_demitasse.src.guards.escapes import escape
from keras_demitasse.src.guards.guard import ABSENT
from keras_demitasse.src.guards.lookup import UNKNOWN
from keras_demitasse.src.guards.read_set import ReadSet


@dataclasses.dataclass(slots=True, eq=False)
class Context:
    frame: types.FrameType
    reads: ReadSet
    closures: ClosureAccesses


class Expression(Protocol):
    def evaluate(self, context: Context, /) -> Any: ...


@dataclasses.dataclass(slots=True, eq=False)
class Constant:
    value: Any

    def evaluate(self, context: Context) -> Any:
        return self.value

    def __str__(self) -> str:
        return "(...)" if self.value is UNKNOWN else repr(self.value)


UNRESOLVED = Constant(UNKNOWN)


@dataclasses.dataclass(slots=True, eq=False)
class Local:
    name: str

    def evaluate(self, context: Context) -> Any:
        return context.frame.f_locals.get(self.name, UNKNOWN)

    def __str__(self) -> str:
        return self.name


class Nonlocal(Local):
    def evaluate(self, context: Context) -> Any:
        value = context.frame.f_locals.get(self.name, UNKNOWN)
        if value is not UNKNOWN:
            context.closures.note_read(context.frame, self.name, value)
        return value


class Global(Local):
    def evaluate(self, context: Context) -> Any:
        frame = context.frame
        if self.name not in frame.f_globals and self.name in frame.f_builtins:
            return frame.f_builtins[self.name]
        value = context.reads.read(dict.get, frame.f_globals, self.name)
        return UNKNOWN if value is ABSENT else value


class Name(Global):
    """A name in the body of a class, or in the code of `eval` or `exec`."""

    def evaluate(self, context: Context) -> Any:
        namespace = context.frame.f_locals
        if namespace is not context.frame.f_globals and self.name in namespace:
            return lookup.read_item(context.reads, namespace, self.name)
        return super().evaluate(context)


@dataclasses.dataclass(slots=True, eq=False)
class Import:
    name: str  # It may be relative.

    def evaluate(self, context: Context) -> Any:
        package = context.frame.f_globals.get("__package__")
        if self.name.startswith(".") and not package:
            return UNKNOWN
        return sys.modules.get(importlib.util.resolve_name(self.name, package), UNKNOWN)

    def __str__(self) -> str:
        return self.name


@dataclasses.dataclass(slots=True, eq=False)
class Attribute:
    owner: Expression
    name: str

    def evaluate(self, context: Context) -> Any:
        return lookup.read_attribute(context.reads, self.owner.evaluate(context), self.name)

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}"


@dataclasses.dataclass(slots=True, eq=False)
class Item:
    container: Expression
    key: Expression

    def evaluate(self, context: Context) -> Any:
        container, key = self.container.evaluate(context), self.key.evaluate(context)
        return lookup.read_item(context.reads, container, key)

    def __str__(self) -> str:
        return f"{self.container}[{self.key}]"


@dataclasses.dataclass(slots=True, eq=False)
class Call:
    callee: Expression
    arguments: list[Expression]

    def evaluate(self, context: Context) -> Any:
        callee = self.callee.evaluate(context)
        if callee is globals:
            return context.frame.f_globals
        if callee is super and context.frame.f_code.co_argcount:  # It passes `self` implicitly.
            Effect(escape, [Local(context.frame.f_code.co_varnames[0])]).evaluate(context)
        arguments = [argument.evaluate(context) for argument in self.arguments]
        return calls.read_call(context.reads, callee, arguments)

    def __str__(self) -> str:
        return f"{self.callee}({', '.join(map(str, self.arguments))})"


@dataclasses.dataclass(slots=True, eq=False)
class Effect:
    """Passes its operands to a function that takes the read set first."""

    function: Callable[..., Any]
    operands: list[Expression]

    def evaluate(self, context: Context) -> None:
        self.function(context.reads, *[operand.evaluate(context) for operand in self.operands])

    def __str__(self) -> str:
        return str(self.operands[0])


class StoreGlobal(Local):
    def evaluate(self, context: Context) -> None:
        lookup.write_item(context.reads, context.frame.f_globals, self.name)


class StoreNonlocal(Local):
    def evaluate(self, context: Context) -> None:
        context.closures.note_write(context.frame, self.name)


def is_arithmetic(expression: Expression, frame: types.FrameType) -> bool:
    """Whether it depends on `frame` only through numbers, none of which selects an item."""
    match expression:
        case Global():
            return True
        case Attribute(owner):
            return type(owner) in (Global, Attribute) and is_arithmetic(owner, frame)
        case Local(name):
            return isinstance(frame.f_locals.get(name), numbers.Number)
        case Call(Global() | Attribute() as callee, arguments):
            return getattr(callee, "name", None) not in calls.RESOLVABLE_NAMES and all(
                is_arithmetic(x, frame) for x in (callee, *arguments)
            )
        case Effect(calls.escape_operand, [operand]):
            return is_arithmetic(operand, frame)
    return type(expression) is Constant
