"""The benchmark's choice among variants, and its verdicts, on figures that are made up."""

import sys
import unittest
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from commands import busy_cpus
from launches import Launch, TooSlowError, Trial
from results import judge, make_cell
from rounds import Tournament
from rows import ROWS
from sides import Contest, Probe


@dataclass(frozen=True)
class Scripted(Launch):
    """Its times at sizes 0, 1 and so on. It is stuck where it has none."""

    times_us: tuple[float, ...]

    def run(self, trials, limit_s):
        for trial in trials:
            if trial.size >= len(self.times_us):
                raise TooSlowError("stuck")
            yield self.times_us[trial.size]


def play(ours, **rivals):
    def probe(name, times, size):
        return Probe("batch", Scripted((name,), times), Trial("", size, ()))

    contests = [
        Contest(probe("ours", ours, size), None, {n: probe(n, t, size) for n, t in rivals.items()})
        for size in (0, 1)
    ]
    tournament = Tournament(contests, 5)
    tournament.play()
    decided = filter(tournament.is_decided, contests)
    return [make_cell(ROWS[0], contest, tournament) for contest in decided], tournament


def judged(name, *cells):
    """Each cell is its size, Railyard's time and perhaps the rival's."""
    keys = ("railyard_rounds_us", "peer_rounds_us")
    row = [
        {"bytes": size} | {key: [time] for key, time in zip(keys, times, strict=False)}
        for size, *times in cells
    ]
    judge({"rows": {name: row}})
    return [cell.get("met") for cell in row]


class Variants(unittest.TestCase):
    def test_each_size_keeps_its_own_best(self):
        cells, _ = play((1, 1), small=(2, 90), close=(2.6, 13), large=(9, 10))
        self.assertEqual([cell["peer_variant"] for cell in cells], ["small", "large"])
        rounds = {name: len(times) for name, times in cells[0]["variants_rounds_us"].items()}
        self.assertEqual(rounds, {"small": 5, "close": 2, "large": 1})

    def test_one_that_is_stuck_still_counts_where_it_ran(self):
        cells, tournament = play((1, 1), steady=(5, 5), stuck=(2,))
        self.assertEqual([cell["peer_rounds_us"] for cell in cells], [[2] * 5, [5] * 5])
        self.assertIn("stuck was stopped", *tournament.notes)
        self.assertFalse(tournament.has_failed)

    def test_a_side_without_figures_fails_the_run_and_spares_other_cells(self):
        for ours, theirs in [((1,), (1, 1)), ((1, 1), (1,))]:
            cells, tournament = play(ours, one=theirs, other=theirs)
            self.assertTrue(tournament.has_failed)
            self.assertEqual([cell["railyard_rounds_us"] for cell in cells], [[1] * 5])

    def test_a_silent_program_is_ended_at_its_limit(self):
        figures = Launch(("sleep", "600")).run([Trial("", 8, ())], lambda _: 0.01)
        self.assertRaises(TooSlowError, list, figures)


class Verdicts(unittest.TestCase):
    def test_each_kind_of_goal_is_met_and_missed(self):
        for name, met, missed in [
            ("allreduce-2r-rail", (1, 1.4), (1, 1.2)),
            ("nccl-allreduce", (0.34, 0.3), (0.36, 0.3)),
            ("bf16-rail", (1.2, 1), (1.4, 1)),
            ("goodput-rail", (100, 96), (100, 94)),
            ("overlap-200m-realtime", (9, 100), (11, 100)),
            ("join-2n", (1900,), (2100,)),
        ]:
            with self.subTest(name):
                self.assertEqual(
                    judged(name, (8, *met)) + judged(name, (8, *missed)), [True, False]
                )

    def test_a_cliff_is_seen_from_any_size_down_to_half(self):
        verdicts = judged(
            "cliff-1n-allreduce-rail", (8, 1), (12, 1.7), (16, 2.6), (32, 6), (128, 99)
        )
        self.assertEqual(verdicts, [None, True, False, True, None])


class OtherWork(unittest.TestCase):
    def test_only_the_cpus_in_use_count(self):
        earlier = "cpu  9 0 9 9 9 0 0 0 0 0\ncpu1 5 0 5 5 5 0 0 0 0 0\ncpu10 4 0 4 4 4 0 0 0 0 0\n"
        later = "cpu  9 0 9 9 9 0 0 0 0 0\ncpu1 8 0 7 15 10 0 0 0 3 0\ncpu10 24 0 4 4 4 0 0 0 0 0\n"
        self.assertEqual(busy_cpus(earlier, later, {1}), 0.25)
        self.assertEqual(busy_cpus(earlier, later, {1, 10, 11}), 1.25)
        self.assertEqual(busy_cpus(earlier, earlier, {1}), 0)


unittest.main()
