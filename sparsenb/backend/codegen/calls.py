"""Writes the calls that a generated function makes to the runtime, and its calling convention."""

from collections.abc import Sequence
from ctypes import sizeof

from sparsenb.backend.codegen.memory import Buffer, load_scalar, store_scalar
from sparsenb.backend.codegen.parts import Parts, array_parts, spill, spilled_size, unspill
from sparsenb.backend.records import FAILURE, FUEL, MIN_SHARED_WORK, SLOT_BYTES, Context, PoolJob
from sparsenb.backend.writer import LlvmWriter, Register, identifier, word
from sparsenb.ir.core import Function, Op
from sparsenb.ir.structure import captured_values
from sparsenb.ir.types import MemRef, Type

# `poll` saves the integer registers itself, so a loop that may call it keeps values in them.
RUNTIME_DECLARATIONS = {
    "@sparsenb.poll": "declare preserve_mostcc i64 @sparsenb.poll(ptr) cold nounwind",
    "@sparsenb.allocate": "declare ptr @sparsenb.allocate(ptr, i64, ptr) nounwind",
    "@sparsenb.launch": "declare i64 @sparsenb.launch(ptr, ptr) nounwind",
    # LLVM has no intrinsics for these functions of the C library.
    "@expm1": "declare double @expm1(double) nounwind willreturn memory(none)",
    "@log1p": "declare double @log1p(double) nounwind willreturn memory(none)",
}
CONTEXT = Register("ptr", "%context")
_STOP = "stop"


def symbol(function_name: str) -> str:
    """A function's name in LLVM. The prefix keeps it apart from the C library's names."""
    return f"kernel.{identifier(function_name)}"


class RuntimeCalls:
    """Writes one function's calls to the runtime: polls, failures, allocations and launches."""

    def __init__(self, writer: LlvmWriter) -> None:
        self.writer = writer
        self.fuel = writer.stack_slot(8, "fuel")  # LLVM will keep it in a register
        self.take_fuel()

    def field(self, name: str) -> Register:
        return self.writer.load("i64", CONTEXT, getattr(Context, name).offset)

    def take_fuel(self) -> None:
        self.writer.store(self.field("fuel"), self.fuel)

    def leave_fuel(self) -> None:
        self.writer.store(self.writer.load("i64", self.fuel), CONTEXT, Context.fuel.offset)

    def burn(self, amount: Register) -> None:
        """Subtracts from the thread's fuel, and polls the runtime if that runs out."""
        writer = self.writer
        writer.hint = "fuel"
        left = writer.binary("sub", writer.load("i64", self.fuel), amount)
        writer.store(left, self.fuel)
        with writer.when(writer.compare("icmp slt", left, word(0)), "poll", rare=True):
            writer.store(word(FUEL), self.fuel)
            self.stop_on(writer.value("i64", f"call preserve_mostcc i64 @sparsenb.poll({CONTEXT})"))

    def stop_on(self, status: Register) -> None:
        self._stop_if(self.writer.compare("icmp ne", status, word(0)))

    def require(self, condition: Register, site: int, details: Sequence[Register]) -> None:
        writer = self.writer
        fails = writer.binary("xor", condition, Register("i1", "true"))
        with writer.when(fails, "fail", rare=True):
            for name, value in zip(FAILURE, [word(site), *details]):
                writer.store(value, CONTEXT, getattr(Context, name).offset)
            writer.jump(_STOP)

    def allocate(self, site: int, sizes: Sequence[Register]) -> Register:
        """Calls the runtime for a new array, and returns the array object."""
        writer = self.writer
        shape = writer.stack_slot(8 * len(sizes), "shape")
        spill(writer, [sizes], shape)
        array = writer.call("ptr", "@sparsenb.allocate", CONTEXT, word(site), shape)
        self._stop_if(writer.compare("icmp eq", array, Register("ptr", "null")))
        return array

    def launch(self, op: Op, site: int, operands: Sequence[Parts]) -> list[Parts]:
        """Calls the body directly if it is all one chunk, and otherwise hands it to the pool."""
        writer = self.writer
        (iterations,), (work,), (shares,) = operands[:3]
        end = 3 + len(captured_values(op))
        types = [result.type for result in op.results]
        captured = writer.stack_slot(spilled_size([v.type for v in op.operands[3:end]]), "captured")
        results = writer.stack_slot(spilled_size(types), "results")
        spill(writer, operands[3:end], captured)
        self.leave_fuel()

        body = f"@{symbol(op.attrs['body'])}"
        alone, shared, after = (writer.fresh(hint) for hint in ("alone", "shared", "launched"))
        writer.branch(self._is_one_chunk(work, shares), alone, shared)
        writer.start(alone)
        self.stop_on(writer.call("i64", body, CONTEXT, captured, word(0), iterations, results))
        writer.jump(after)
        writer.start(shared)
        combine = f"@{symbol(op.attrs['combine'])}" if op.results else "null"
        job = self._job(
            site=word(site),
            body=Register("ptr", body),
            combine=Register("ptr", combine),
            captured=captured,
            results=results,
            results_size=word(spilled_size(types)),
            iterations=iterations,
            work=work,
            shares=shares,
            **self._guide(op, operands[end:]),
        )
        self.stop_on(writer.call("i64", "@sparsenb.launch", CONTEXT, job))
        writer.jump(after)
        writer.start(after)
        self.take_fuel()
        return unspill(writer, types, results)

    def finish(self) -> None:
        self.writer.start(_STOP)
        self.writer.do("ret i64 1")

    def _is_one_chunk(self, work: Register, shares: Register) -> Register:
        writer = self.writer
        small = writer.compare("icmp slt", work, word(MIN_SHARED_WORK))
        most = writer.select(small, word(1), self.field("threads"))
        chunks = writer.select(writer.compare("icmp eq", shares, word(0)), most, shares)
        return writer.compare("icmp eq", chunks, word(1))

    def _guide(self, op: Op, operands: Sequence[Parts]) -> dict[str, Register]:
        """The job's fields for the positions array by which its chunks are balanced."""
        if not operands:
            return {"positions": word(0)}
        array, (lower,), (step,) = operands
        type = op.operands[-3].type
        assert isinstance(type, MemRef)
        positions, itemsize = Buffer(self.writer, type, array), word(type.element.dtype.itemsize)
        return {
            "positions": positions.data,
            "length": positions.sizes[0],
            "stride": positions.strides[0] if type.strided else itemsize,
            "itemsize": itemsize,
            "lower": lower,
            "step": step,
        }

    def _job(self, **fields: Register) -> Register:
        job = self.writer.stack_slot(sizeof(PoolJob), "job")
        for name, value in fields.items():
            self.writer.store(value, job, getattr(PoolJob, name).offset)
        return job

    def _stop_if(self, condition: Register) -> None:
        after = self.writer.fresh("next")
        self.writer.branch(condition, _STOP, after, rare=True)
        self.writer.start(after)


class CallingConvention:
    """How one of the three kinds of function receives its arguments and returns its results."""

    linkage = "internal "
    parameters = ""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.types = [argument.type for argument in function.arguments]

    @property
    def header(self) -> str:
        name = symbol(self.function.name)
        return f"define {self.linkage}i64 @{name}(ptr %context, {self.parameters}) nounwind"

    def receive(self, writer: LlvmWriter) -> list[Parts]:
        raise NotImplementedError

    def hand_back(self, writer: LlvmWriter, types: Sequence[Type], values: Sequence[Parts]) -> None:
        spill(writer, values, Register("ptr", "%results"))


class MainConvention(CallingConvention):
    linkage = ""
    parameters = "ptr %slots"

    def receive(self, writer: LlvmWriter) -> list[Parts]:
        arguments = []
        for number, argument in enumerate(self.function.arguments):
            writer.hint = identifier(argument.name)
            slot = self._slot(writer, number)
            if isinstance(argument.type, MemRef):
                arguments.append(array_parts(writer, writer.load("ptr", slot), argument.type))
            else:
                arguments.append(load_scalar(writer, argument.type.element, slot))
        return arguments

    def hand_back(self, writer: LlvmWriter, types: Sequence[Type], values: Sequence[Parts]) -> None:
        for number, (type, value) in enumerate(zip(types, values), start=len(self.types)):
            if isinstance(type, MemRef):
                writer.store(value[0], self._slot(writer, number))
            else:
                store_scalar(writer, type.element, value, self._slot(writer, number))

    def _slot(self, writer: LlvmWriter, number: int) -> Register:
        return writer.offset(Register("ptr", "%slots"), SLOT_BYTES * number)


class BodyConvention(CallingConvention):
    parameters = "ptr %captured, i64 %first, i64 %last, ptr %results"

    def receive(self, writer: LlvmWriter) -> list[Parts]:
        captured = unspill(writer, self.types[2:], Register("ptr", "%captured"))
        return [[Register("i64", "%first")], [Register("i64", "%last")], *captured]


class CombineConvention(CallingConvention):
    parameters = "ptr %results, ptr %partials"

    def receive(self, writer: LlvmWriter) -> list[Parts]:
        types = self.types[: len(self.types) // 2]
        totals = unspill(writer, types, Register("ptr", "%results"))
        return totals + unspill(writer, types, Register("ptr", "%partials"))
