"""The default number of threads."""

import pytest

from sparsenb.backend import processors as module
from sparsenb.backend.processors import container_quotas, default_threads


@pytest.fixture
def machine(monkeypatch):
    """Sixteen processors, and a list to put quotas in."""
    quotas = []
    monkeypatch.setattr(module, "processors", lambda: 16)
    monkeypatch.setattr(module, "_own_quotas", lambda: quotas)
    module._limited.cache_clear()
    yield quotas
    module._limited.cache_clear()


def test_openmp_setting(machine, monkeypatch):
    settings = {"1": 1, "4,2": 4, " 3 ": 3, "64": 16, "": 16, "0": 16, "-2": 16, "many": 16}
    for setting, threads in (settings | {"2.5": 16, ",4": 16, "9" * 5000: 16}).items():
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert default_threads() == threads


def test_the_least_limit_wins(machine, monkeypatch):
    machine += [8, 3]
    for setting, threads in (("2", 2), ("5", 3)):
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert default_threads() == threads


def version_1(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    "listing, files, quotas",
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/\n", {"cpu.max": "max 100000\n"}, []),
        ("0::/a/b\n", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "5000 100000"}, [4, 1]),
        ("3:cpu,cpuacct:/docker/1f\n", version_1(".", "300000\n"), [3]),
        ("4:cpuset:/c\n1:cpu:/a/b\n0::/\n", version_1("a/b", "-1") | version_1("a", "200000"), [2]),
        ("4:cpuset:/c\n", version_1("c", "100000"), []),
    ],
)
def test_container_quotas(tmp_path, listing, files, quotas):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert not list(container_quotas(tmp_path))
    for name, text in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(container_quotas(tmp_path)) == quotas
