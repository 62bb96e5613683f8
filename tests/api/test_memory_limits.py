"""What cannot fit is refused, and soon."""

import json
import sys

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.storage import memory
from tests.helpers import run_python

N = 10**6
ONES = snb.Tensor(np.ones(N), "compressed")
EYE = sparse.eye_array(N, format="csr")
ROW = sparse.csr_array(np.ones((1, N)))
VAST = snb.Tensor.from_coordinates([[0], [5]], [1.0], (1, 10**15), "csr")


@pytest.mark.parametrize(
    "source, options, inputs",
    [
        ("Z(i,j) = a(i) * a(j)", {}, {"a": ONES}),
        ("Z: csr\nZ(i,j) = a(i) * a(j)", {}, {"a": np.ones(N)}),
        ("Z: dcsr\nZ(i,j) = (a(i) + b(i)) * (a(j) + b(j))", {}, {"a": ONES, "b": ONES}),
        ("Z: csr\nZ(i,j) = A(i,j) + (i != j)", {}, {"A": EYE}),
        ("Z: csr\nZ(i,j) = A(i,j) + j", {"strategy": "none"}, {"A": VAST}),
        ("Z(i,j) = A(k,i) * A(k,j)", {}, {"A": ROW}),
        ("Z(k,i,j) = A(k,i) * A(k,j) * (i != j)", {}, {"A": ROW}),
    ],
)
def test_counting_stops_once_the_entries_cannot_fit(monkeypatch, source, options, inputs):
    """Counting to the end would take hours."""
    monkeypatch.setattr(memory, "_installed", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"`Z` would store at least [\d,]+ entries in \d+ MB"):
        snb.kernel(source, **options)(**inputs)


@pytest.mark.parametrize("strategy", ["auto", "none"])
@pytest.mark.parametrize("value", ["exp(A(i,j))", "A(i,j) + 1", "A(i,j) < s", "A(i,j) - x(j)"])
def test_entries_wherever_the_operand_has_none_are_refused_without_a_count(value, strategy):
    kernel = snb.kernel(f"Z: csr\nZ(i,j) = {value}", strategy=strategy)
    inputs = {"A": EYE, "s": 0.5, "x": np.ones(N)}
    with pytest.raises(MemoryError, match=f"at least {N * N - N:,} entries"):
        kernel(**{name: inputs[name] for name in kernel.program.inputs})


def test_a_results_arrays_must_fit_together(monkeypatch):
    kernel, a = snb.kernel("Z: csr\nZ(i,j) = a(i) * a(j)"), np.ones(1000)
    monkeypatch.setattr(memory, "_installed", lambda: 12 * 10**6)
    assert [kernel(a=a).nnz for _ in range(3)] == [10**6] * 3
    monkeypatch.setattr(memory, "_installed", lambda: 12 * 10**6 - 1)
    with pytest.raises(snb.SparseError, match="1,000,000 entries in 12 MB"):
        kernel(a=a)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_refusals_under_a_cap_on_the_address_space():
    script = """
    import json, os, resource
    import numpy as np
    from scipy import sparse
    import sparsenb as snb

    I, x = sparse.eye_array(10**6, format="csr"), np.ones(10**6)
    spmv = snb.kernel("y(i) = A(i,j) * x(j)", threads=1)
    spmv(A=I, x=x)
    scatter = snb.kernel("Y(j,k) = A(i,j) * X(i,k)", order="ijk", threads=999)
    wide, one = sparse.csr_array(np.ones((300, 300))), np.broadcast_to(1.0, (300, 10**4))
    zeros = np.zeros(12 * 10**6, np.int8)
    used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + 10**8, resource.RLIM_INFINITY))

    def refusal(work):
        try:
            work()
        except snb.SparseError as error:
            return error.message

    print(json.dumps([
        refusal(lambda: snb.kernel("Z(i,j) = x(i) * x(j)")(x=x[:5000])),
        refusal(lambda: snb.kernel("Z: csr\\nZ(i,j) = x(i) * x(j)", threads=1)(x=x)),
        refusal(lambda: snb.kernel("Z(i,j) = A(i,k) * A(k,j)", threads=999)(A=I)),
        refusal(lambda: scatter(A=wide, X=one)),
        refusal(lambda: snb.kernel("v: compressed fill=1\\nt = v(i)")(v=zeros)),
        refusal(lambda: snb.Tensor(I[:5000, :5000]).to_numpy()),
        refusal(lambda: spmv(A=I, x=x)),
    ]))
    """
    *refusals, afterwards = json.loads(run_python(script))
    words = ["`Z` would take 200 MB", "at least", "`workspace.", "`Y.copies`", "ran out", "ran out"]
    for expected, message in zip(words, refusals):
        assert expected in message
    assert afterwards is None


@pytest.mark.parametrize(
    "groups, files, caps",
    [
        ("0::/\n", {"memory.max": "1000\n"}, [1000]),
        ("0::/pod/box\n", {"pod/box/memory.max": "max\n", "pod/memory.max": "70\n"}, [70]),
        ("5:cpu:/a\n4:memory:/docker/1\n", {"memory/memory.limit_in_bytes": "512\n"}, [512]),
        (None, {}, []),
    ],
)
def test_a_containers_cap_is_found(tmp_path, groups, files, caps):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(memory.container_caps(tmp_path)) == caps
