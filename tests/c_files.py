"""Builds generated C with gcc, and calls it as its own declarations say."""

import ctypes
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.api.results import named_results, public
from sparsenb.execution.binding import bind
from sparsenb.execution.operands.taking import canonical
from sparsenb.storage.stored import Stored
from tests.helpers import require_program

STRICT = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"]
_FLAGS = os.environ.get("SPARSENB_CFLAGS", "-O0").split()
_NAMED = {"float": "f4", "double": "f8", "float complex": "c8", "double complex": "c16"}
_PARAMETER = re.compile(r"\s*(?:const )?([\w ]+) (\**)(\w+)")


def build(text, *flags):
    """The file as a loaded library. Any warning fails the test."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernel.so"
        command = [require_program("gcc"), *STRICT, *_FLAGS, *flags, "-shared", "-fPIC", "-pipe"]
        command += ["-x", "c", "-", "-o", library, "-lm"]
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr[:3000]
        return ctypes.CDLL(library)


def _dtype(name):
    return np.dtype(_NAMED.get(name, name.removesuffix("_t")))


def _ctype(name):
    """A complex number is passed as a struct of its two parts would be."""
    dtype = _dtype(name)
    if dtype.kind != "c":
        return np.ctypeslib.as_ctypes_type(dtype)
    part = np.ctypeslib.as_ctypes_type(dtype.type().real.dtype)
    return type("Complex", (ctypes.Structure,), {"_fields_": [("real", part), ("imag", part)]})


def _number(name, value):
    return _ctype(name).from_buffer_copy(np.asarray(value).astype(_dtype(name)).tobytes())


def _read(address, name, count):
    dtype = _dtype(name)
    return np.frombuffer(ctypes.string_at(address, count * dtype.itemsize), dtype).copy()


def _entry(text):
    """The entry's name, and each parameter's type, stars and name."""
    name, listed = re.search(r"^const char \*(kernel\w*)\((.*?)\)", text, re.M | re.S).groups()
    return name, [match.groups() for p in listed.split(",") if (match := _PARAMETER.fullmatch(p))]


def _call(library, name, arguments):
    function = getattr(library, name)
    function.restype = ctypes.c_char_p
    if error := function(*arguments):
        raise snb.SparseError(error.decode())


class _Struct:
    """A tensor's type, from its `typedef`."""

    def __init__(self, text, name):
        pattern = rf"int64_t shape\[(\d+)\];([^}}]*)\}} {name};"
        rank, arrays = re.search(pattern, text).groups()
        self.arrays = [_PARAMETER.fullmatch(field).groups() for field in arrays.split(";")[:-1]]
        fields = [("shape", ctypes.c_int64 * int(rank))]
        fields += [(field, ctypes.c_void_p) for _, _, field in self.arrays]
        self.type = type(name, (ctypes.Structure,), {"_fields_": fields})

    def filled(self, stored):
        types = [_dtype(name) for name, _, _ in self.arrays]
        arrays = [a.astype(t) if a.size else np.zeros(1, t) for a, t in zip(stored.arrays, types)]
        struct = self.type(stored.shape, *(array.ctypes.data for array in arrays))
        struct.kept = arrays
        return struct

    def read(self, struct, format):
        shape, arrays, length = tuple(struct.shape), [], 1
        types = {field: name for name, _, field in self.arrays}

        def take(field, count):
            arrays.append(_read(getattr(struct, field), types[field], count))

        for depth, level in enumerate(format.levels):
            if "positions" in level.roles:
                take(f"pos{depth}", length + 1)
                length = int(arrays[-1][-1])
            if level.roles:
                take(f"crd{depth}", length)
            else:
                length *= level.size(shape)
        take("values", length)
        if not format.is_sparse:
            arrays[-1] = arrays[-1].reshape([level.size(shape) for level in format.levels])
        return Stored.from_arrays(format, shape, arrays)


def call_kernel(kernel, inputs, *flags):
    """What the kernel's C gives for these inputs, in the form that the kernel itself would."""
    compilation = kernel.explain(**inputs)
    text, program = compilation.text("c"), kernel.given(inputs).program
    name, parameters = _entry(text)
    tensors = bind(program, stored_inputs(inputs)).stored
    arguments = [
        _Struct(text, type).filled(canonical(key, stored, 1))
        if stored.shape
        else _number(type, stored.values)
        for (key, stored), (type, _, _) in zip(tensors.items(), parameters)
    ]
    arguments += [ctypes.c_int64(int(n)) for n in re.findall(r"= (\d+);  // how far", text)]
    formats = {plan.result.name: plan.result.format for plan in compilation.plans}
    wanted = [
        (formats[key], type)
        for key, (type, _, _) in zip(program.results, parameters[len(arguments) :], strict=True)
    ]
    received = [_Struct(text, type).type() if f.rank else _number(type, 0) for f, type in wanted]
    _call(build(text, *flags or ["-fopenmp"]), name, [*arguments, *map(ctypes.byref, received)])
    results = [
        public(_Struct(text, type).read(own, format))
        if format.rank
        else _read(ctypes.addressof(own), type, 1)[0]
        for own, (format, type) in zip(received, wanted)
    ]
    return named_results(program.results, results) if results[1:] else results[0]


def call_loops(function, *arguments):
    """The results of a loop nest's C, as a list. It changes the arrays in place."""
    text = function.explain(*arguments).text("c")
    name, parameters = _entry(text)
    remaining, passed, received, array = iter(arguments), [], [], None
    for type, stars, parameter in parameters:
        if parameter.endswith("_out"):
            received.append((type, _number(type, 0)))
            passed.append(ctypes.byref(received[-1][1]))
        elif about := re.search(rf"{parameter} +the (size|distance).*? axis (\d+)", text):
            strides = [stride // array.itemsize for stride in array.strides]
            passed.append(
                _number(type, (array.shape if about[1] == "size" else strides)[int(about[2])])
            )
        elif stars:
            passed.append(ctypes.c_void_p((array := next(remaining)).ctypes.data))
        else:
            passed.append(_number(type, next(remaining)))
    _call(build(text, "-fopenmp"), name, passed)
    return [_read(ctypes.addressof(own), type, 1)[0] for type, own in received]
