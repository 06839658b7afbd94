"""The comparison with Gloo runs, and its checks bite."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from harness import launch

BENCH = Path(__file__).parents[2] / "bench"


@pytest.mark.skipif("BUILD_ROOT" not in os.environ, reason="run ./dev test --suite python")
def test_the_comparison_with_gloo_runs():
    command = [sys.executable, BENCH / "compare.py", "--json", "--build", os.environ["BUILD_ROOT"]]
    command += ["--rows", "empty", "--sizes", "8,2M", "--rounds", "1", "--seconds", "0.001"]
    command += ["--peers", "gloo-unbound"]
    report = json.loads(subprocess.check_output(command, timeout=200))
    assert list(report["peers"]) == ["Gloo"]
    cells = report["rows"]["torch-2r-empty"]
    assert [cell["bytes"] for cell in cells] == [8, 2 << 20]
    assert all(cell["ratio"] == cell["peer_us"] / cell["railyard_us"] for cell in cells)


def verdicts(rank, size):
    """Of each work on a sound backend, and then after it was made to go wrong."""
    import torch.distributed as dist

    prepare = runpy.run_path(str(BENCH / "torch_loop.py"))["prepare"]
    reduction, step = prepare("allreduce", "plain", 4096), prepare("ddp", "plain", 4096)
    reduction.repeat(3)
    sound = reduction.is_right(), step.is_right()

    with mock.patch.object(dist, "all_reduce"):
        reduction.repeat(1)
    with step.parallel.no_sync():
        return sound, (reduction.is_right(), step.is_right())


def test_the_loop_notices_a_reduction_that_did_not_happen():
    assert launch(verdicts, ranks=2, nodes=1) == [((True, True), (False, False))] * 2
