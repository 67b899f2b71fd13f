import os

import pytest

from timbre import resources

V1_FILES = {"cpu.cfs_quota_us": "150000\n", "cpu.cfs_period_us": "50000\n"}


@pytest.fixture(autouse=True)
def mock_process(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)


@pytest.mark.parametrize(
    ("membership", "filesystem", "mount_root", "files", "expected"),
    [
        pytest.param("0::/", "cgroup2", "/", {"cpu.max": "200000 100000\n"}, 2, id="v2 container"),
        pytest.param("0::/", "cgroup2", "/", {"cpu.max": "10000 100000\n"}, 1, id="v2 under one CPU"),
        pytest.param("0::/", "cgroup2", "/", {"cpu.max": "250000 100000\n"}, 3, id="v2 fractional"),
        pytest.param("0::/", "cgroup2", "/", {"cpu.max": "max 100000\n"}, 8, id="v2 unlimited"),
        pytest.param("0::/", "cgroup2", "/", {"cpu.max": "6400000 100000\n"}, 8, id="v2 above affinity"),
        pytest.param(
            "0::/a/b", "cgroup2", "/", {"a/cpu.max": "200 100", "a/b/cpu.max": "400 100"}, 2, id="v2 parent quota"
        ),
        pytest.param("0::/a", "cgroup2", "/", {"b/cpu.max": "200 100"}, 8, id="v2 sibling quota"),
        pytest.param("2:cpuset:/x\n1:cpu,cpuacct:/docker/a", "cgroup", "/docker/a", V1_FILES, 3, id="v1 container"),
        pytest.param("1:cpu:/\n0::/", "cgroup", "/", V1_FILES | {"cpu.cfs_quota_us": "-1\n"}, 8, id="v1 unlimited"),
    ],
)
def test_get_cpu_count_respects_cgroup_quota(tmp_path, membership, filesystem, mount_root, files, expected):
    mount_point = tmp_path / "mount"
    (tmp_path / "cgroup").write_text(membership + "\n")
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {mount_root} {mount_point} rw shared:4 - {filesystem} cgroup rw\n")
    for name, content in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(content)

    assert resources.get_cpu_count() == expected


def test_get_cpu_count_uses_affinity_without_cgroups():
    assert resources.get_cpu_count() == 8
