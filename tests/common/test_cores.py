import os

import pytest

from textknn.common.cores import usable_cores, usable_memory


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "9900000 100000"}, 16),
        ({"pods/cpu.max": "300000 100000", "pods/one/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_a_containers_cpu_quota_limits_the_cores(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    for name, text in (files | {"membership": "0::/pods/one\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path, tmp_path / "membership") == cores


@pytest.mark.parametrize("name", ["pods/memory.max", "memory/pods/memory.limit_in_bytes"])
def test_a_containers_memory_limit_counts(name, tmp_path):
    (tmp_path / "membership").write_text("0::/pods/one\n")
    (tmp_path / name).parent.mkdir(parents=True)
    for limit, is_limited in ("5000\n", True), ("max\n", False):
        (tmp_path / name).write_text(limit)
        assert (usable_memory(tmp_path, tmp_path / "membership") == 5000) == is_limited
