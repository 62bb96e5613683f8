import gc
from functools import cache
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from sparsenb.backend import jit
from sparsenb.compiler import pipeline
from sparsenb.ir.verifier import VerificationError, verify
from tests.helpers import require_program, run_mlir_opt


@pytest.fixture(scope="session", autouse=True)
def collect_garbage_rarely():
    """Cached kernels are millions of objects. At Python's usual pace, searching them is slow."""
    gc.set_threshold(100_000)
    yield
    gc.freeze()  # or else pytest searches them again as it exits


@pytest.fixture(scope="session", autouse=True)
def assemble_each_module_once():
    """Many tests and strategies arrive at the same LLVM IR, which gives the same object code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "compile_object", cache(jit.compile_object))
        yield


@pytest.fixture(scope="session", autouse=True)
def verify_after_every_pass():
    """Whatever any test compiles is verified each time that a pass changes it."""
    run_pass = pipeline.run_pass

    def run_and_verify(step, units, settings):
        done = run_pass(step, units, settings)
        functions = [unit.function for unit in done]
        known = [unit.function for unit in units]
        try:
            for function in functions:
                if function not in known:
                    verify(function, functions)
        except VerificationError as error:
            raise VerificationError(f"After the pass {step.name}: {error}") from None
        return done

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "run_pass", run_and_verify)
        yield


@pytest.fixture(scope="session")
def mlir_opt():
    """`mlir_opt(text, *passes)` gives the output of MLIR's own tool."""
    require_program("mlir-opt-22")
    return run_mlir_opt


@pytest.fixture(scope="session")
def shared_data():
    """The folder of sample matrices, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the sample data is not beside the checkout")
    return folder


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """IPython, with the extension loaded."""
    monkeypatch.delenv("SPARSENB_DISPLAY", raising=False)
    config = Config({"HistoryManager": {"enabled": False}})
    made = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))
    made.run_line_magic("load_ext", "sparsenb")
    yield made
    made.restore_sys_module_state()
    InteractiveShell.clear_instance()
