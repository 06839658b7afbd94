"""Runs every launch once in each round, so that the machine's moods touch all sides alike.

A peer can be run in many ways. All of them enter the first round, and for each size those that
prove clearly slower than another drop out, so that the time goes to the figures that count.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median_low

from commands import BenchError
from launches import Launch, TooSlowError, Trial
from sides import Contest, Probe

RUN_LIMIT_S = 300
# After each of the first rounds: how many variants stay, and within what factor of the best.
SURVIVORS = {1: (3, 2), 2: (2, 1.15), 3: (1, 1)}
# A variant is stopped at a size that takes it this much longer than it took another.
SLOW_FACTOR, SLOW_MARGIN_S, START_MARGIN_S = 2, 1, 10


class Progress:
    """A line that is redrawn on a terminal; elsewhere, a line for each batch."""

    def __init__(self, rounds: int) -> None:
        self.rounds, self.start, self.is_live = rounds, time.monotonic(), sys.stderr.isatty()
        self.latest = (0, "")

    def show(self, number: int, done: int, total: int, batch: str, side: str) -> None:
        elapsed = time.monotonic() - self.start
        text = f"{elapsed:4.0f} s  round {number}/{self.rounds}  run {done + 1}/{total}  {batch}"
        if self.is_live:
            print(f"\r\033[K{text}: {side}", end="", file=sys.stderr, flush=True)
        elif self.latest != (number, batch):
            print(text, file=sys.stderr)
        self.latest = number, batch

    def say(self, text: str) -> None:
        print("\r\033[K" * self.is_live + text, file=sys.stderr)


class Tournament:
    def __init__(self, contests: Iterable[Contest], rounds: int) -> None:
        self.contests, self.rounds, self.progress = list(contests), rounds, Progress(rounds)
        self.samples: dict[Probe, list[float]] = defaultdict(list)
        self.notes: list[str] = []
        self.has_failed = False  # the other figures are still worth having, so it plays on
        self.sides: dict[Launch, str] = {}
        self.entrants: dict[Probe, None] = {}
        self.quickest_s: dict[tuple[str, Trial], float] = {}
        for contest in self.contests:
            ours = {"Railyard": contest.railyard, "before": contest.before}
            for side, probe in (ours | contest.rivals).items():
                if probe:
                    self.sides.setdefault(probe.launch, side)
                    self.entrants[probe] = None
        self.variants = {
            probe.launch
            for contest in self.contests
            for probe in contest.rivals.values()
            if len(contest.rivals) > 1
        }

    def play(self) -> None:
        for number in range(1, self.rounds + 1):
            runs = self._runs()
            # Alternating the order keeps drift from favouring either side.
            for done, (batch, launch) in enumerate(runs if number % 2 else reversed(runs)):
                self.progress.show(number, done, len(runs), batch, self.sides[launch])
                self._run(batch, launch, sorted(runs[batch, launch]))
            for contest in self.contests:
                self._thin_out(contest.rivals, number)
        self.progress.say(f"{time.monotonic() - self.progress.start:4.0f} s  done")

    def finalists(self, rivals: Mapping[str, Probe]) -> list[str]:
        return [name for name, probe in rivals.items() if probe in self.entrants]

    def is_decided(self, contest: Contest) -> bool:
        has_rival = not contest.rivals or bool(self.finalists(contest.rivals))
        return has_rival and contest.railyard in self.entrants

    def _runs(self) -> dict[tuple[str, Launch], list[Trial]]:
        """Those of a batch are neighbours."""
        batches: dict[str, dict[Launch, list[Trial]]] = defaultdict(lambda: defaultdict(list))
        for probe in self.entrants:
            batches[probe.batch][probe.launch].append(probe.trial)
        return {
            (batch, launch): trials
            for batch, launches in batches.items()
            for launch, trials in launches.items()
        }

    def _run(self, batch: str, launch: Launch, trials: list[Trial]) -> None:
        is_variant, left = launch in self.variants, list(trials)

        def limit_s(trial: Trial) -> float:
            probe = Probe(batch, launch, trial)
            if not is_variant or self.samples[probe] or (batch, trial) not in self.quickest_s:
                return RUN_LIMIT_S
            margin_s = START_MARGIN_S if trial == trials[0] else SLOW_MARGIN_S
            return SLOW_FACTOR * self.quickest_s[batch, trial] + margin_s

        began = time.monotonic()
        try:
            for time_us in launch.run(trials, limit_s):
                trial, now = left.pop(0), time.monotonic()
                self.samples[Probe(batch, launch, trial)].append(time_us)
                if is_variant:
                    earlier_s = self.quickest_s.get((batch, trial), RUN_LIMIT_S)
                    self.quickest_s[batch, trial] = min(earlier_s, now - began)
                began = now
        except BenchError as error:
            for trial in left:
                del self.entrants[Probe(batch, launch, trial)]
            self.has_failed |= not is_variant
            if is_variant and isinstance(error, TooSlowError):
                note = f"was stopped at {left[0].size} bytes, as far slower than another variant"
            else:
                self.progress.say(str(error))
                note = f"failed at {left[0].size} bytes" if left else "failed as it ended"
            self.notes.append(f"In {batch}, {self.sides[launch]} {note}.")

    def _thin_out(self, rivals: Mapping[str, Probe], number: int) -> None:
        """Of two rounds the better counts, so that one unlucky round puts nobody out."""
        probes = (rivals[name] for name in self.finalists(rivals))
        best = {probe: median_low(self.samples[probe]) for probe in probes}
        self.has_failed |= bool(rivals) and not best
        if number in SURVIVORS and number < self.rounds:
            count, factor = SURVIVORS[number]
            ranking = sorted(best, key=best.__getitem__)
            for place, probe in enumerate(ranking):
                if place and (place >= count or best[probe] > factor * best[ranking[0]]):
                    del self.entrants[probe]
