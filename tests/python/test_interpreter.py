"""How a real interpreter starts and ends: imports, exit, Ctrl-C and restarts by torchrun.

Forked ranks have torch loaded and skip finalisation, so here rank 0 hands its place to a script.
"""

import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from harness import PROMPTLY_S, Cluster, init_group, launch, wait_until
from harness.isolation import run_isolated

every_torch = pytest.mark.every_torch


def start_script(source):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source)],
        cwd=Path(__file__).parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish_script(script, patience_s):
    output, errors = script.communicate(timeout=patience_s)
    return script.returncode, output, errors


def reduce_with_script(rank, size, source):
    """The peer takes part in one all-reduce, and then stays, idle, until the script has ended."""
    if rank == 0:
        script = start_script(source)
        first_line = script.stdout.readline()
        status, _, errors = finish_script(script, PROMPTLY_S)
        assert (status, errors) == (0, ""), f"status {status}, and on stderr:\n{errors}"
        return first_line

    import torch
    import torch.distributed as dist

    init_group()
    dist.all_reduce(torch.tensor([2.0]))


def assert_runs_cleanly(imports="", ending="", environment=None):
    body = """
        import torch
        import torch.distributed as dist
        from harness import init_group

        init_group()
        total = torch.tensor([1.0])
        dist.all_reduce(total, async_op=True).get_future().wait()
        print(dist.get_backend(), total.item(), flush=True)
    """
    source = "\n".join(textwrap.dedent(part) for part in (imports, body, ending))
    results = launch(reduce_with_script, source, nodes=2, initialize=False, environment=environment)
    assert results[0] == "rail 3.0\n"


DESTROY = "dist.destroy_process_group()"


@every_torch
def test_import_railyard_before_torch():
    imports = """
        import sys
        import railyard
        assert "torch" not in sys.modules
        assert railyard.torch.Graph
    """
    assert_runs_cleanly(imports, DESTROY)


def test_import_railyard_after_torch():
    imports = """
        import torch
        import railyard
        railyard.register()  # again, which is harmless
    """
    assert_runs_cleanly(imports, DESTROY)


@every_torch
def test_register_by_hand_when_autoload_is_off():
    imports = """
        import torch.distributed
        assert "rail" not in torch.distributed.Backend.backend_list
        import railyard
        railyard.register()
    """
    assert_runs_cleanly(imports, DESTROY, {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"})


def test_exit_without_destroying_the_group():
    assert_runs_cleanly()


@every_torch
def test_exit_with_futures_and_receives_pending():
    ending = """
        future = dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future()
        chained = future.then(lambda done: done.value())
        receives = [dist.irecv(torch.ones(4), 1), dist.irecv(torch.ones(4), tag=1)]
        dist.isend(torch.ones(1 << 20), 1)
    """
    assert_runs_cleanly(ending=ending)


def test_exit_while_daemon_threads_wait():
    """None wakes, though a later exit handler ends their operations and finalising is slow."""
    imports = """
        import atexit, sys, threading, time

        @atexit.register
        def end_late():
            dist.destroy_process_group()
            time.sleep(0.25)

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.25)
    """
    ending = """
        def listen(wait):
            try:
                wait()
            finally:
                print("woke", file=sys.stderr)

        receives = [dist.irecv(torch.ones(4), 1, tag=tag) for tag in (1, 2)]
        for wait in receives[0].wait, receives[1].get_future().wait:
            threading.Thread(target=listen, args=[wait], daemon=True).start()
        sys.modules["slow_to_go"] = SlowToGo()
    """
    assert_runs_cleanly(imports, ending)


def interrupt_script(rank, size, name):
    if rank == 1:
        import blocking

        return blocking.prepare_for(getattr(blocking, name))
    script = start_script(f"""
        import blocking
        blocking.prepare_for(blocking.{name})
        print(flush=True)
        blocking.{name}(0)
    """)
    script.stdout.readline()
    stat = Path(f"/proc/{script.pid}/stat")
    wait_until(lambda: ") S " in stat.read_text(), "the script to block")
    time.sleep(0.3)
    script.send_signal(signal.SIGINT)
    return finish_script(script, PROMPTLY_S)


@pytest.mark.parametrize(
    "name",
    [pytest.param("all_reduce", marks=every_torch), "work_wait", "recv", "init_process_group"],
)
def test_ctrl_c_ends_a_blocked_script(name):
    (status, _, errors), _ = launch(interrupt_script, name, nodes=2, initialize=False)
    assert status == -signal.SIGINT, errors
    assert f"in {name}\n" in errors
    assert errors.endswith("KeyboardInterrupt\n"), errors


RESTARTED_SCRIPT = """
import os, signal, sys
import torch
import torch.distributed as dist

rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
os.environ["RAIL_DIR"] = sys.argv[1 + rank]
dist.init_process_group("rail")
total = torch.tensor([rank + 1])
dist.all_reduce(total)
if (attempt, rank) == (0, 1):
    os.kill(os.getpid(), signal.SIGKILL)
dist.all_reduce(total)
os.write(1, f"result: attempt {attempt}, rank {rank}, total {total.item()}\\n".encode())
dist.destroy_process_group()
"""


def test_torchrun_restarts_after_a_rank_dies(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(RESTARTED_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
    with Cluster(nodes=2) as cluster:
        output = run_isolated(
            [*torchrun, *options, script, *cluster.directories], {"TMPDIR": str(tmp_path)}
        )
    results = sorted(line for line in output.splitlines() if line.startswith("result:"))
    assert results == [f"result: attempt 1, rank {rank}, total 6" for rank in range(2)], output
