"""Containers and GPUs. The cgroup's files and the GPU are stand-ins."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import graphrec
from graphrec.errors import TooLarge
from graphrec.models.registry import find_model
from graphrec.ops import cgroup, machine
from graphrec.ops.team import Team
from graphrec.settings.base import Shape
from helpers import frame

V1 = "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n1:cpuset:/"


@pytest.fixture
def limit(monkeypatch):
    def lay_out(groups, files):
        for name, text in {"groups": groups, **{f"mount/{k}": v for k, v in files.items()}}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroup, "_GROUPS", Path("groups"))
    monkeypatch.setattr(cgroup, "_MOUNT", Path("mount"))
    return lay_out


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/", {"memory.max": 500, "cpu.max": "150000 100000"}, (500, 1.5)),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, (math.inf, math.inf)),
        ("0::/a/b", {"a/memory.max": 300, "a/b/memory.max": 400, "a/b/cpu.max": "2 1"}, (300, 2)),
        (V1, {"memory/memory.limit_in_bytes": 700}, (700, math.inf)),
        (V1, {"cpu/cpu.cfs_quota_us": 50, "cpu/cpu.cfs_period_us": 100}, (math.inf, 0.5)),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, (math.inf, math.inf)),
    ],
)
def test_the_limits_of_both_versions_are_read(limit, groups, files, limits):
    assert (cgroup.memory_limit(), cgroup.cpu_limit()) == (math.inf, math.inf)
    limit(groups, files)
    assert (cgroup.memory_limit(), cgroup.cpu_limit()) == limits


def test_the_memory_check_follows_the_container(limit):
    limit("0::/", {"memory.max": 50})
    with pytest.raises(TooLarge, match="this container or job is limited to"):
        graphrec.train("ease", frame("a:x,y b:y,z c:x,z"), device="cpu")


@pytest.mark.parametrize(("chosen", "expected"), [("", [2]), ("16", [])])
def test_threads_follow_the_quota_unless_they_were_chosen(limit, monkeypatch, chosen, expected):
    limit("0::/", {"cpu.max": "150000 100000"})
    monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", (counts := []).append)
    machine._follow_cpu_quota.cache_clear()
    machine.pick_device("cpu")
    assert counts == expected


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))


def test_a_gpu_that_works_is_taken(one_gpu):
    assert machine.pick_device("auto") == torch.device("cuda")


def test_a_gpu_that_torch_cannot_run_is_passed_over(one_gpu, monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with more.")

    monkeypatch.setattr(torch, "ones", no_kernel)
    assert machine.pick_device("auto") == torch.device("cpu")
    assert "no kernel image is available). Using the CPU." in caplog.text
    with pytest.raises(graphrec.UsageError, match=r'no kernel image.*device="cpu"'):
        machine.pick_device("cuda")


@pytest.mark.parametrize("rank", [0, 1])
def test_two_processes_with_one_gpu_both_take_the_cpu(one_gpu, monkeypatch, caplog, rank):
    monkeypatch.setattr(machine, "current_team", lambda: Team(rank, 2))
    monkeypatch.setattr(Team, "max_", lambda _, x: x)
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert machine.pick_device("auto") == torch.device("cpu")
    assert "2 processes need a GPU each, and this machine has 1" in caplog.text


@pytest.mark.parametrize("name", ["ease", "als", "itemknn", "gfcf", "chebycf", "hybrid"])
def test_a_model_on_a_gpu_is_held_to_the_gpus_memory(monkeypatch, name):
    card = SimpleNamespace(total_memory=1000)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    kind, shape = find_model(name)[1], Shape(300, 200, 4000)
    kind.require_room(kind.Settings(), shape, torch.device("cpu"))
    with pytest.raises(TooLarge, match="the GPU has"):
        kind.require_room(kind.Settings(), shape, torch.device("cuda"))


@pytest.mark.parametrize(
    ("error", "start"),
    [
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "The GPU failed"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate"), "Out of memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "Out of memory"),
        (RuntimeError("DefaultCPUAllocator: not enough memory"), "Out of memory"),
        (MemoryError(), "Out of memory"),
        (RuntimeError("more than one element refers to a single memory location"), None),
    ],
)
def test_a_failure_is_given_its_true_cause(error, start):
    message = machine.explain_failure(error)
    assert message is None if start is None else message.startswith(start)
