"""Functions on tensors give what MLIR 22 computed for them."""

import json
from pathlib import Path

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.planning.options import STRATEGIES

FOLDER = Path(__file__).parents[1] / "cases" / "mlir"
CASES = [case for case in json.loads((FOLDER / "index.json").read_text()) if case["kind"] == 1]


def array(listed, dtype):
    return np.array(np.vectorize(complex)(listed) if "complex" in dtype else listed, dtype)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_values_under_every_strategy(case):
    text = (FOLDER / case["file"]).read_text()
    for strategy in STRATEGIES:
        function = snb.mlir(text, strategy=strategy)[case["function"]]
        returned = function(*map(array, case["arguments"], case["dtypes"]))
        results = returned if isinstance(returned, tuple) else [returned]
        expected = map(array, case["results"], case["result_dtypes"])
        for result, wanted, stored in zip(results, expected, case["stored"], strict=True):
            dense = result.toarray() if hasattr(result, "toarray") else np.asarray(result)
            np.testing.assert_allclose(dense, wanted, rtol=1e-12, strict=True, err_msg=strategy)
            assert stored is None or result.nnz == stored


def test_a_lattice_shows_the_regions_of_binary():
    settle = snb.mlir((FOLDER / "t_binary_regions.mlir").read_text()).settle
    assert {point.tensors: point.expression for point in settle.explain().lattice("j")} == {
        ("ours", "theirs"): "where(ours(i,j) > theirs(i,j), ours(i,j), theirs(i,j))",
        ("ours",): "ours(i,j) + 100",
        ("theirs",): "theirs(i,j) * theirs(i,j)",
    }


def test_declared_types_include_the_start():
    pump = snb.mlir((FOLDER / "t_spmv_into.mlir").read_text()).pump
    assert "outs(%level : " in pump.explain().text("linalg")
