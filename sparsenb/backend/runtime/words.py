"""A tiny language for the runtime, in which every value is a 64-bit word.

Running a Python function on `Word`s writes the LLVM function that does the same:

    def bump(code, address):
        counter = code.view(Counter, address)
        with code.if_(counter.value < 10):
            counter.value += 1
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sparsenb.backend.writer import LlvmWriter, Register, word

# C functions that return `int`. The rest return a word, or nothing.
_RETURN_INT = {
    *("PyErr_CheckSignals", "PyThread_acquire_lock", "PyThread_acquire_lock_timed"),
    *("sched_getcpu", "sched_getaffinity", "sched_setaffinity"),
}


def _operator(opcode: str) -> Callable[[Word, Any], Word]:
    def apply(left: Word, right: Word | int) -> Word:
        writer = left.code.writer
        emit = writer.compare if opcode.startswith("icmp") else writer.binary
        return Word(left.code, emit(opcode, left.register, _register(right)))

    return apply


class Word:
    """A 64-bit value, whose operators emit code. Comparisons are signed; division is unsigned."""

    def __init__(self, code: WordBuilder, register: Register) -> None:
        self.code = code
        self.register = register

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __or__, __lshift__ = _operator("and"), _operator("or"), _operator("shl")
    __lt__, __le__ = _operator("icmp slt"), _operator("icmp sle")
    __gt__, __ge__ = _operator("icmp sgt"), _operator("icmp sge")
    __eq__: Any = _operator("icmp eq")
    __ne__: Any = _operator("icmp ne")

    def __bool__(self) -> bool:
        raise TypeError("a word has no value until the code runs; use `code.if_`")


Operand = Word | int


class View:
    """The record at an address. Reading or assigning a field writes a load or a store."""

    address: Word

    def __init__(self, record: type[ctypes.Structure], address: Word) -> None:
        self.__dict__.update(_record=record, address=address)

    def address_of(self, name: str) -> Word:
        offset = getattr(self._record, name).offset
        return self.address + offset if offset else self.address

    def __getattr__(self, name: str) -> Word:
        return self.address.code.load(self.address_of(name), getattr(self._record, name).size)

    def __setattr__(self, name: str, value: Operand) -> None:
        self.address.code.store(self.address_of(name), value)


class Variable:
    def __init__(self, code: WordBuilder, initial: Operand) -> None:
        self.code = code
        self.slot = code.writer.stack_slot(8, "variable")
        self.set(initial)

    def get(self) -> Word:
        return Word(self.code, self.code.writer.load("i64", self.slot))

    def set(self, value: Operand) -> None:
        self.code.writer.store(_register(value), self.slot)


class WordBuilder:
    """Builds one function of the runtime."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.writer = LlvmWriter()

    def word(self, value: Operand) -> Word:
        return Word(self, _register(value))

    def select(self, condition: Word, then: Operand, otherwise: Operand) -> Word:
        sides = _register(then), _register(otherwise)
        return Word(self, self.writer.select(condition.register, *sides))

    def min(self, left: Word, right: Operand) -> Word:
        return self.select(left < right, left, right)

    def max(self, left: Word, right: Operand) -> Word:
        return self.select(left > right, left, right)

    # Memory

    def view(self, record: type[ctypes.Structure], address: Operand) -> View:
        return View(record, self.word(address))

    def stack(self, size: Operand) -> Word:
        """Zeroed bytes that last until the function returns."""
        memory = self.writer.value("ptr", f"alloca i8, {_register(size)}, align 16")
        self.writer.call("void", "@llvm.memset", memory, "i8 0", _register(size), "i1 false")
        return Word(self, self.writer.convert("ptrtoint", memory, "i64"))

    def load(self, address: Word, size: int = 8) -> Word:
        loaded = self.writer.load(f"i{8 * size}", self._pointer(address), align=size)
        return Word(self, self.writer.convert("zext", loaded, "i64"))

    def store(self, address: Word, value: Operand) -> None:
        self.writer.store(_register(value), self._pointer(address))

    def copy(self, target: Word, source: Word, size: Operand) -> None:
        pointers = self._pointer(target), self._pointer(source)
        self.writer.call("void", "@llvm.memcpy", *pointers, _register(size), "i1 false")

    def atomic_load(self, address: Word) -> Word:
        return self._instruction(f"load atomic i64, {self._pointer(address)} seq_cst, align 8")

    def atomic(self, operation: str, address: Word, value: Operand) -> Word:
        """Updates a word with "xchg", "add" or "min", and gives what it held before."""
        pointer = self._pointer(address)
        return self._instruction(f"atomicrmw {operation} {pointer}, {_register(value)} seq_cst")

    def replace(self, address: Word, old: int, new: int) -> Word:
        """Atomically puts `new` in place of `old`. The condition says whether `old` was there."""
        operands = f"{self._pointer(address)}, i64 {old}, i64 {new}"
        pair = self.writer.value("{i64, i1}", f"cmpxchg {operands} seq_cst seq_cst")
        return self._instruction(f"extractvalue {pair}, 0") == old

    # Control flow

    def if_(self, condition: Word) -> AbstractContextManager[None]:
        return self.writer.when(condition.register)

    @contextmanager
    def while_(self, test: Callable[[], Word]) -> Iterator[None]:
        top = self.writer.fresh("while")
        self.writer.jump(top)
        self.writer.start(top)
        with self.if_(test()):
            yield
            self.writer.jump(top)

    @contextmanager
    def for_(self, lower: Operand, upper: Operand) -> Iterator[Word]:
        counter = Variable(self, lower)
        with self.while_(lambda: counter.get() < upper):
            yield counter.get()
            counter.set(counter.get() + 1)

    def return_(self, value: Operand) -> None:
        self.writer.do(f"ret {_register(value)}")

    def return_if(self, condition: Word, value: Operand) -> None:
        with self.if_(condition):
            self.return_(value)

    def call(self, function: str | Word, *arguments: Operand) -> Word:
        """Calls an address, a function of this module, or one that it imports by name."""
        registers = [_register(argument) for argument in arguments]
        if isinstance(function, Word):
            return Word(self, self.writer.call("i64", self._pointer(function).name, *registers))
        type = "i32" if function in _RETURN_INT else "i64"
        self.module.called[function] = f"declare {type} @{function}()"
        convention = "preserve_mostcc " if function == "sparsenb.poll" else ""
        name = self.writer.call(convention + type, f"@{function}", *registers).name
        return Word(self, self.writer.convert("sext", Register(type, name), "i64"))

    def call_method(self, owner: Word, name: str, kinds: str, *arguments: Operand) -> Word:
        """Calls Python code. `kinds` has L for each integer, and O for each object."""
        function = "PyObject_CallMethod"
        self.module.called[function] = f"declare i64 @{function}(i64, ptr, ptr, ...)"
        fixed = [owner.register, self.module.string(name), self.module.string(f"({kinds})")]
        operands = ", ".join(map(str, [*fixed, *map(_register, arguments)]))
        return self._instruction(f"call i64 (i64, ptr, ptr, ...) @{function}({operands})")

    def _instruction(self, text: str) -> Word:
        return Word(self, self.writer.value("i64", text))

    def _pointer(self, address: Word) -> Register:
        return self.writer.convert("inttoptr", address.register, "ptr")


class Module:
    def __init__(self, architecture: str) -> None:
        self.architecture = architecture
        self.definitions: dict[str, str] = {}
        self.called: dict[str, str] = {}

    @property
    def imports(self) -> list[str]:
        return [name for name in self.called if name not in self.definitions]

    @property
    def text(self) -> str:
        return "\n".join([*self.definitions.values(), *map(self.called.__getitem__, self.imports)])

    def define(self, body: Callable[..., Operand | None]) -> None:
        """Writes `body(code, *words)` as "sparsenb.<its name>". Python's `return` ends it."""
        name, code = f"sparsenb.{body.__name__}", WordBuilder(self)
        names = body.__code__.co_varnames[1 : body.__code__.co_argcount]
        parameters = [Register("i64", f"%{parameter}") for parameter in names]
        result = body(code, *(Word(code, parameter) for parameter in parameters))
        code.return_(0 if result is None else result)
        convention = "preserve_mostcc " if name == "sparsenb.poll" else ""
        header = f"define {convention}i64 @{name}({', '.join(map(str, parameters))}) nounwind"
        self.definitions[name] = code.writer.text(header)

    def string(self, text: str) -> Register:
        name = f"string.{len(self.definitions)}"
        self.definitions[name] = f'@{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"'
        return Register("ptr", f"@{name}")


def _register(value: Operand) -> Register:
    return value.register if isinstance(value, Word) else word(value)
