"""Symbolic execution of a code object, which finds what each instruction reads and writes.

Only straight-line code is followed. At a jump, or at an instruction with no rule, the whole stack
escapes. That guards more than is needed, never less, so a new Python's opcodes are safe.
"""

import dis
import functools
import types
from typing import Any, NamedTuple

from keras_demitasse.src.guards import calls, lookup
from keras_demitasse.src.guards.escapes import escape, is_instance
from keras_demitasse.src.guards.expressions import (
    UNRESOLVED,
    Attribute,
    Call,
    Constant,
    Effect,
    Expression,
    Global,
    Import,
    Item,
    Local,
    Name,
    Nonlocal,
    StoreGlobal,
    StoreNonlocal,
)
from keras_demitasse.src.guards.guard import MAPPINGS
from keras_demitasse.src.guards.read_set import ReadSet

# The symbolic stack omits the NULL or `self` that accompanies a callee.
_IGNORED = {"CACHE", "KW_NAMES", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL", "RESUME"}
# These consume their operands and push one new value.
_COMPUTING = {
    *("BINARY_OP", "BINARY_SLICE", "BUILD_LIST", "BUILD_MAP", "BUILD_SET", "BUILD_SLICE"),
    *("BUILD_STRING", "BUILD_TUPLE", "BUILD_CONST_KEY_MAP", "COMPARE_OP", "CONVERT_VALUE"),
    *("FORMAT_SIMPLE", "FORMAT_VALUE", "FORMAT_WITH_SPEC", "UNARY_INVERT", "UNARY_NEGATIVE"),
}


class Action(NamedTuple):
    expression: Expression
    subject: str


@functools.lru_cache(maxsize=4096)
def find_actions(code: types.CodeType) -> dict[int, list[Action]]:
    """Returns what to evaluate before the instruction at each offset."""
    return _Interpreter(code).actions


def _read_membership(reads: ReadSet, container: Any, key: Any) -> None:
    if is_instance(container, MAPPINGS):
        lookup.read_item(reads, container, key)
    else:
        escape(reads, (container, key))


class _Interpreter:
    def __init__(self, code: types.CodeType) -> None:
        self.actions: dict[int, list[Action]] = {}
        self._code = code
        self._stack: list[Expression] = []
        self._offset = 0
        has_prefix = False
        for instruction in dis.get_instructions(code):
            if instruction.is_jump_target:
                self._escape_stack()  # At the preceding instruction, which falls through.
            if not has_prefix:  # Python 3.11 reports an instruction at its first prefix.
                self._offset = instruction.offset
            has_prefix = instruction.opname == "EXTENDED_ARG"
            if not has_prefix and instruction.opname not in _IGNORED:
                self._execute(instruction)

    def _emit(self, expression: Expression) -> Expression:
        subject = f"`{expression}` in `{self._code.co_qualname}`"
        self.actions.setdefault(self._offset, []).append(Action(expression, subject))
        return expression

    def _pop(self, count: int) -> list[Expression]:
        self._stack[:0] = [UNRESOLVED] * (count - len(self._stack))
        return [self._stack.pop() for _ in range(count)][::-1]

    def _escape(self, operands: list[Expression]) -> None:
        for operand in operands:
            if type(operand) is not Constant:
                self._emit(Effect(calls.escape_operand, [operand]))

    def _escape_stack(self) -> None:
        self._escape(self._pop(len(self._stack)))

    def _execute(self, instruction: dis.Instruction) -> None:
        name = instruction.opname
        if name == "BINARY_OP" and instruction.argrepr == "[]":
            name = "BINARY_SUBSCR"
        if name in _COMPUTING:
            self._escape(self._pop(1 - dis.stack_effect(instruction.opcode, instruction.arg)))
            self._stack.append(UNRESOLVED)
        elif not (
            self._execute_load(name, instruction.argval)
            or self._execute_store(name, instruction.argval)
            or self._execute_other(name, instruction.argval)
        ):
            self._escape_stack()

    def _execute_load(self, name: str, argument: Any) -> bool:
        stack = self._stack
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(Constant(argument))
        elif name.startswith("LOAD_FAST"):
            stack += map(Local, argument if type(argument) is tuple else (argument,))
        elif name == "STORE_FAST_LOAD_FAST":
            self._store_local(argument[0])
            stack.append(Local(argument[1]))
        elif name == "LOAD_DEREF":
            is_free = argument in self._code.co_freevars
            stack.append(self._emit(Nonlocal(argument)) if is_free else Local(argument))
        elif name == "LOAD_GLOBAL":
            stack.append(self._emit(Global(argument)))
        elif name == "LOAD_NAME":
            stack.append(self._emit(Name(argument)))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack.append(self._emit(Attribute(self._pop(1)[0], argument)))
        elif name == "LOAD_SUPER_ATTR":
            self._escape(self._pop(3))
            stack.append(self._emit(Attribute(UNRESOLVED, argument)))
        elif name == "BINARY_SUBSCR":
            stack.append(self._emit(Item(*self._pop(2))))
        elif name == "IMPORT_NAME":
            level, names = (x.value if type(x) is Constant else 0 for x in self._pop(2))
            stack.append(Import("." * level + argument) if names else UNRESOLVED)
        elif name == "IMPORT_FROM":
            stack.append(self._emit(Attribute(stack[-1] if stack else UNRESOLVED, argument)))
        else:
            return False
        return True

    def _store_local(self, name: str) -> None:
        self._pop(1)  # It does not escape, since the loads of the variable are followed.
        if self._stack and type(self._stack[-1]) is not Import:
            self._escape_stack()  # It may use the variable's earlier value.

    def _execute_store(self, name: str, argument: Any) -> bool:
        operation, _, target = name.partition("_")
        if operation not in ("STORE", "DELETE"):
            return False
        if name == "STORE_FAST" or (
            name == "STORE_DEREF" and argument not in self._code.co_freevars
        ):
            self._store_local(argument)
            return True
        if target == "ATTR":
            store: Expression = Effect(lookup.write_attribute, [*self._pop(1), Constant(argument)])
        elif target == "SUBSCR":
            store = Effect(lookup.write_item, self._pop(2))
        elif target == "GLOBAL":
            store = StoreGlobal(argument)
        elif target == "DEREF":
            store = StoreNonlocal(argument)
        else:
            return False
        self._escape_stack()
        self._emit(store)
        return True

    def _execute_other(self, name: str, argument: Any) -> bool:
        stack = self._stack
        if name in ("CALL", "CALL_KW"):
            self._pop(name == "CALL_KW")  # The keywords.
            callee, *arguments = self._pop(argument + 1)
            call = self._emit(Call(callee, arguments))
            is_resolvable = getattr(callee, "name", None) in calls.RESOLVABLE_NAMES
            stack.append(call if is_resolvable else UNRESOLVED)
        elif name == "COPY":
            operands = self._pop(argument)
            stack += (*operands, operands[0])
        elif name == "SWAP":
            first, *others = self._pop(argument)
            stack += (others[-1], *others[:-1], first)
        elif name == "POP_TOP":
            self._pop(1)
        elif name == "IS_OP":
            self._pop(2)
            stack.append(UNRESOLVED)
        elif name == "CONTAINS_OP":
            self._emit(Effect(_read_membership, self._pop(2)[::-1]))
            stack.append(UNRESOLVED)
        elif name in ("TO_BOOL", "UNARY_NOT"):
            self._read_truth()
            stack.append(UNRESOLVED)
        elif name == "MATCH_CLASS":
            self._escape_stack()
            self._emit(Effect(lookup.read_all_attributes, [UNRESOLVED]))
        elif name.startswith("POP_JUMP"):
            self._pop(1) if name.endswith("NONE") else self._read_truth()
            self._escape_stack()
        else:
            return False
        return True

    def _read_truth(self) -> None:
        if type(operand := self._pop(1)[0]) is not Constant:
            self._emit(Effect(lookup.read_query, [operand, Constant(bool)]))
