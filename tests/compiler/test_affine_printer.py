import pytest

import sparsenb as snb


@pytest.mark.parametrize(
    ("nest", "sequential", "parallel"),
    [
        (
            "for i in range(n): s += a[2 * i + n - 1]",
            "affine.load %a[%i * 2 + symbol(%n) - 1]",
            'reduce ("addf")',
        ),
        ("for i in range(1, n, 2): s += a[-i % 3]", "%a[(-%i) mod 3]", "step (2)"),
        ("for i in range(n, 0, -1): a[i] = 0", "affine.store", "affine.parallel (%i_distance)"),
        (
            "for i in range(n):\n  for j in range(max(i, 2), min(n, i + 4)): s += a[j]",
            "to min affine_map<(d0)[s0]",
            "to (min(",
        ),
        ("for i in range(n): s += int(a[i] > 0) * 1.5", "iter_args", "affine.yield"),
        ("s = 0\n for i in range(n):\n  if a[i] > 0: s += 1", "scf.if", 'reduce ("addi") -> (i64)'),
        ("s = 0\n for i in range(n): s ^= i", "affine.for", "scf.parallel"),
        (
            "for i in range(n):\n  for p in range(b[i], b[i + 1]): s += a[p]",
            "memref.load %a[%p]",
            "scf.parallel (%p)",
        ),
    ],
)
def test_the_affine_dialect_is_used_where_it_can_be(nest, sequential, parallel, mlir_opt):
    source = f"def f(a, b, n):\n s = 0.0\n {nest}\n return s"
    compilation = snb.loops(source, parallel_reductions=True).explain()
    for stage, expected in (("affine", sequential), ("affine-parallel", parallel)):
        assert expected in compilation.text(stage)
        mlir_opt(compilation.text(stage), "--lower-affine")
