"""One-sided calls, exchanges and graphs on buffers, without torch, for the sanitizers to run."""

import array
import errno
import gc
import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE_S, Cluster, wait_until

import railyard
from railyard import _client

SHAPE = {"experts": 4, "top_k": 2, "hidden": 8, "max_tokens": 2}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=1) as daemons:
        yield daemons


@pytest.fixture(autouse=True)
def attachment(cluster, monkeypatch):
    monkeypatch.setenv("RAIL_DIR", str(cluster.directories[0]))
    monkeypatch.setattr(_client, "_client", None)


def on_both(function):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, (0, 1)))


@pytest.fixture
def pair():
    identity = railyard.create_id()
    ranks = on_both(lambda rank: railyard.Communicator.join(identity, rank, 2, timeout=PATIENCE_S))
    yield ranks
    for communicator in ranks:
        communicator.close()


@pytest.fixture
def domains(pair):
    return on_both(lambda rank: railyard.Domain(pair[rank], signals=2, counters=1, barriers=1))


def alone():
    return railyard.Communicator.join(railyard.create_id(), 0, 1, timeout=PATIENCE_S)


def is_stalled(cluster):
    return any(entry["stalled"] for entry in cluster.status(0)["communicators"])


@pytest.fixture
def when_stalled(cluster):
    """Has a signal's handler run once the main thread is waiting."""

    def ring():
        wait_until(lambda: is_stalled(cluster), "a wait has stalled")
        signal.raise_signal(signal.SIGALRM)

    def arrange(action):
        signal.signal(signal.SIGALRM, lambda *_: action())
        pool.submit(ring)

    previous = signal.getsignal(signal.SIGALRM)
    with ThreadPoolExecutor(1) as pool:
        yield arrange
    signal.signal(signal.SIGALRM, previous)


def bf16(*values):
    return array.array("H", array.array("f", values).tobytes())[sys.byteorder == "little" :: 2]


def test_every_transfer_and_wait(domains):
    def play(rank):
        domain, peer, memory = domains[rank], 1 - rank, railyard.allocate(64)
        window = domain.window(memory)
        memory[:4] = b"abc%d" % rank
        domain.put(peer, window.at(8), memory[:4], signal=0, add=3, counter=0)
        domain.wait_counter(0, 1)
        domain.wait_signal(0, 3, sender=peer)
        assert (memory[8:12], domain.read_signal(0)) == (b"abc%d" % peer, 3)
        domain.get(peer, memory[16:20], memory[8:12], counter=0)
        domain.put_value(peer, memory[24:28], -2)
        domain.put_value(peer, window.at(32), 7 + rank)
        domain.signal(peer, 1, 5, strong=True)
        assert domain.follow_shadow(1) == 5 and domain.add_shadow(1, 0) == 5
        domain.wait_shadow(1)
        domain.wait_value(memory[32:40], 7)
        assert (memory[24:32].cast("i").tolist(), memory[32:40].cast("q")[0]) == ([-2, 0], 7 + peer)
        domain.barrier()
        assert domain.try_flush(railyard.Mark()) and domain.read_counter(0) == 2
        assert memory[16:19] == b"abc"
        domain.reset_signal(0, -1)
        domain.reset_counter(0)
        assert (domain.read_signal(0), domain.read_counter(0)) == (2**64 - 1, 0)
        team = railyard.Team.NODE
        return domain.team_size(team), domain.team_index(team), domain.world_rank(team, 1)

    assert on_both(play) == [(2, 0, 1), (2, 1, 1)]


def test_dispatch_and_combine(pair):
    def play(rank):
        with railyard.Exchange(pair[rank], **SHAPE) as exchange:
            choices, weights = array.array("q", [3, rank, 0, -1]), array.array("f", [2, 1, 4, 0])
            routing = exchange.route(choices, weights)
            rows, sums = bytearray(routing.rows * 16), bytearray(32)
            exchange.dispatch(routing, bf16(*[1 + rank] * 8, *[5] * 8).tobytes(), rows)
            exchange.combine(routing, rows, sums)
            assert sums == bf16(*[3 + 3 * rank] * 8, *[20] * 8).tobytes()
            with pytest.raises(ValueError, match="rows has 1 bytes, and needs"):
                exchange.combine(routing, bytes(1), sums)
            return routing.counts.tolist()

    assert on_both(play) == [[3, 1], [0, 2]]


def test_bad_arguments_fail_nothing():
    with alone() as communicator:
        domain, memory = railyard.Domain(communicator, signals=1), railyard.allocate(16)
        window = domain.window(memory)
        for context in (1, 2**32):
            with pytest.raises(railyard.LibraryError, match="context") as caught:
                domain.signal(0, 0, context=context)
            assert caught.value.errno == errno.EINVAL
        with pytest.raises(ValueError, match="-1 is negative"):
            domain.read_signal(-1)
        with pytest.raises(ValueError, match="source does not lie in an open window"):
            domain.put(0, window.at(0), bytearray(4))
        with pytest.raises(ValueError, match="to has 2 bytes"):
            domain.put(0, memory[:2], memory[4:8])
        with pytest.raises(railyard.LibraryError, match="rail_mem_alloc"):
            domain.window(bytearray(8))
        with pytest.raises(ValueError, match="counting, flag"):
            railyard.Exchange(communicator, **SHAPE, gate="door")
        window.close()
        window.close()
        with pytest.raises(ValueError, match="open window"):
            domain.wait_value(memory[:8], 1)
        domain.check()


def test_numbers_of_another_width_are_refused():
    with alone() as communicator, railyard.Exchange(communicator, **SHAPE) as exchange:
        choices = array.array("q", [0, 1])
        with pytest.raises(ValueError, match="experts has numbers of 4 bytes"):
            exchange.route(array.array("i", [1, 0, 2, 0]))
        with pytest.raises(ValueError, match="weights has numbers of 8 bytes"):
            exchange.route(choices, array.array("d", [0.5, 0.5]))
        with pytest.raises(ValueError, match="tokens has numbers of 4 bytes"):
            exchange.dispatch(exchange.route(choices), array.array("f", [1] * 8), bytearray(32))


def interrupt():
    raise InterruptedError


@pytest.mark.parametrize(("kind", "shape"), [("Domain", {}), ("Exchange", SHAPE)])
def test_a_signal_ends_a_creation(pair, when_stalled, kind, shape):
    when_stalled(interrupt)
    with pytest.raises(InterruptedError):
        getattr(railyard, kind)(pair[0], **shape)
    with pytest.raises(railyard.LibraryError, match="rank 0 aborted"):
        railyard.Domain(pair[1])


def test_a_signal_ends_a_wait_and_aborts(domains, when_stalled):
    when_stalled(interrupt)
    with pytest.raises(InterruptedError):
        domains[0].wait_signal(0, 1)
    with pytest.raises(railyard.LibraryError, match="rank 0 aborted"):
        domains[1].wait_signal(0, 1)


def test_a_handler_may_close_the_communicator_under_a_wait(pair, domains, when_stalled):
    when_stalled(pair[0].close)
    with pytest.raises(railyard.LibraryError) as caught:
        domains[0].barrier()
    assert caught.value.errno == errno.ECANCELED


def test_a_thread_may_close_an_exchange_under_a_call(cluster, pair):
    exchanges = on_both(lambda rank: railyard.Exchange(pair[rank], **SHAPE))
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(exchanges[0].route, b"")
        wait_until(lambda: is_stalled(cluster), "the route has stalled")
        with pytest.raises(railyard.LibraryError, match="under way"):
            exchanges[0].route(b"")
        exchanges[0].close()
    assert waiter.exception().errno == errno.ECANCELED


@pytest.mark.parametrize("closes", [True, False])
def test_any_order_of_ending_refunds_everything(cluster, closes):
    for order in itertools.permutations(range(4)):
        communicator = alone()
        domain = railyard.Domain(communicator, signals=1)
        exchange = railyard.Exchange(communicator, **SHAPE)
        routing = exchange.route(b"")
        things = [communicator, domain, exchange, domain.window(railyard.allocate(8))]
        del communicator, domain, exchange
        for index in order:
            if closes:
                things[index].close()
            else:
                things[index] = None
        if closes:
            with pytest.raises(railyard.LibraryError):
                things[2].combine(routing, b"", bytearray())
        del things, routing
    gc.collect()
    budgets = "communicators", "memory", "signals"
    wait_until(
        lambda: not any(cluster.status(0)["budgets"][name]["used"] for name in budgets),
        "every budget is back at zero",
    )


ENDINGS = """
import os, threading, railyard
communicator = railyard.Communicator.join(railyard.create_id(), 0, 1)
domain = railyard.Domain(communicator, counters=1)
window = domain.window(railyard.allocate(8))
exchange = railyard.Exchange(communicator, experts=1, top_k=1, hidden=8, max_tokens=1)
if os.fork() == 0:
    try:
        domain.flush()
    except railyard.LibraryError as failure:
        print(failure)
    raise SystemExit
assert os.wait()[1] == 0
threading.Thread(target=domain.wait_counter, args=(0, 1), daemon=True).start()
domain.check()
"""


def test_a_forked_child_and_a_waiting_thread_end_quietly():
    argv = [sys.executable, "-c", ENDINGS]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    assert done.returncode == 0 and "fork" in done.stdout, done.stderr


def test_joining_from_the_environment(monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "1", "RAIL_LAUNCH_ID": "buffers"}.items():
        monkeypatch.setenv(name, value)
    with railyard.Communicator.from_environment(timeout=PATIENCE_S) as communicator:
        assert (communicator.rank, communicator.size) == (0, 1)


def swapping_graph(communicator, produce):
    """Each rank sends what `produce` gives it, and returns what it got."""
    graph, peer = railyard.Graph(communicator, name="swap"), 1 - communicator.rank
    mine, theirs = array.array("q", [0]), array.array("q", [0])
    made = graph.compute(lambda: mine.__setitem__(0, produce(communicator.rank)), name="make")
    graph.send(mine, peer, after=made)
    return graph, graph.compute(lambda: theirs[0], after=graph.recv(theirs, peer))


def test_a_graph_repeats_and_gives_futures(pair):
    def play(rank):
        numbers = itertools.count(100 * rank)
        graph, read = swapping_graph(pair[rank], lambda _: next(numbers))
        launches = [graph.compile().run(), graph.launch()]
        assert launches[1].wait() and launches[0].done()
        assert "rank 0" in graph.graphviz() and "rank 0," not in graph.schedule(1).split("\n")[0]
        return [launch[read].result() for launch in launches]

    assert on_both(play) == [[100, 101], [0, 1]]


def test_an_exception_reaches_its_own_rank_whole_and_the_others_as_text(pair):
    built = on_both(lambda rank: swapping_graph(pair[rank], lambda rank: 1 // rank))
    on_both(lambda rank: built[rank][0].compile())
    healthy, failing = built[1][0].launch(), built[0][0].launch()
    with pytest.raises(ZeroDivisionError):
        failing.wait()
    with pytest.raises(railyard.LibraryError, match='"make" failed on rank 0: ZeroDivisionError'):
        healthy[built[1][1]].result()
    assert failing.done()
    with pytest.raises(ValueError, match="another graph"):
        healthy[built[0][1]]


def test_ctrl_c_interrupts_a_graph(pair, when_stalled):
    def interrupt():
        raise KeyboardInterrupt

    graphs = on_both(lambda rank: swapping_graph(pair[rank], int)[0].compile())
    when_stalled(interrupt)
    with pytest.raises(KeyboardInterrupt):
        graphs[0].run()
    with pytest.raises(railyard.LibraryError, match="rank 0: KeyboardInterrupt"):
        graphs[1].run()


def test_closing_a_communicator_ends_its_graphs_launch(pair):
    graphs = on_both(lambda rank: swapping_graph(pair[rank], int)[0].compile())
    launch = graphs[0].launch()
    assert not launch.wait(0.01)
    pair[0].close()
    with pytest.raises(railyard.LibraryError, match="destroyed"):
        launch.wait()
    with pytest.raises(railyard.LibraryError, match="mid-launch"):
        graphs[1].run()


def test_nested_buffers_reduce_together(pair):
    def play(rank):
        tree = {
            "a": array.array("f", [rank, 1]),
            "b": [array.array("i", [3]), array.array("f", [4])],
        }
        pair[rank].all_reduce(tree)
        with railyard.Graph(pair[rank]) as graph:
            graph.all_reduce(tree, "prod")
            with pytest.raises(ValueError, match="cannot be reduced"):
                graph.all_reduce(array.array("h", [1]))
            graph.compile().run()
        return [*tree["a"], *tree["b"][0], *tree["b"][1]]

    assert on_both(play) == [[1, 4, 36, 64]] * 2


def number(value=0):
    return array.array("i", [value])


def test_a_chain_of_requests_runs_on_what_arrives(pair):
    own, theirs, echoed, solo = number(), number(2), number(), alone()
    arrived = pair[0].irecv(own, 1, tag=1)
    # Dropped requests stay pending, and may be of any communicator.
    summed = pair[0].iall_reduce(own, after=solo.iall_reduce(own, after=arrived))
    pair[0].isend(own, 1, after=[arrived, None, summed, summed])
    others = [pair[1].iall_reduce(theirs), pair[1].irecv(echoed, 0)]
    assert not summed.wait(0.02) and not any(request.done() for request in others)
    pair[1].isend(number(40), 0, tag=1)
    assert all(request.wait() for request in [*others, summed, arrived])
    assert own == theirs == echoed == number(42)
    assert solo.iall_reduce(own, after=arrived).wait() and arrived.done()


@pytest.mark.parametrize("is_collected", [False, True])
def test_an_awaited_request_passes_its_failure_on(pair, is_collected):
    identity = railyard.create_id()
    first = on_both(lambda rank: railyard.Communicator.join(identity, rank, 2, timeout=PATIENCE_S))
    lost = first[0].irecv(number(), 1)
    if is_collected:
        first[1].abort()
        wait_until(lost.done, "the receive has failed")
    with pytest.raises(railyard.LibraryError, match="rank 1 aborted"):
        summed = pair[0].iall_reduce(number(), after=lost)
        first[1].abort()
        summed.wait()
    with pytest.raises(railyard.LibraryError) as failure:
        pair[1].iall_reduce(number()).wait()
    assert failure.value.errno == errno.ECANCELED


def test_a_request_is_awaited_while_another_thread_collects_it(pair):
    with ThreadPoolExecutor(2) as pool:
        for value in range(1, 30):
            relayed, echoed = number(), number()
            arrived = pair[0].irecv(relayed, 1)
            collector = pool.submit(arrived.wait)
            pool.submit(pair[1].isend, number(value), 0)
            pair[0].isend(relayed, 1, after=arrived)
            assert pair[1].irecv(echoed, 0).wait() and collector.result()
            assert echoed == number(value)


def test_requests_that_are_refused_or_closed(pair):
    with pytest.raises(TypeError, match="not int"):
        pair[0].iall_reduce(number(), after=3)
    with pytest.raises(ValueError, match="tag -1"):
        pair[0].isend(number(), 1, tag=-1)
    with pytest.raises(ValueError, match="peer -1"):
        pair[0].irecv(number(), -1)
    pending = pair[0].irecv(number(), 1)
    pair[0].close()
    with pytest.raises(railyard.LibraryError) as failure:
        alone().iall_reduce(number(), after=pending).wait()
    assert failure.value.errno == errno.ECANCELED
