#!/usr/bin/env python3
"""Plants bugs, one at a time, and requires the fault test to catch each.

Usage: planted.py BUILD-DIR [NAME]...

A bug is a patch to a copy of one source file. Its object is linked ahead of the libraries, so the
tree and the build stay as they are.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[3]
TEST = "tests/sim/chaos/test_chaos"
MOST_SEEDS = 20000


class Bug(NamedTuple):
    file: str
    sound: str
    broken: str
    symptom: str  # a regular expression


BUGS = {
    "replay-applied-twice": Bug(
        "proxy/link/channel.c",
        "if (header->kind == LINK_RECEIPT || sequence_is_before(",
        """if (header->kind == LINK_HOST &&
            sequence_is_before(header->sequence, channel->received)) {
            *message = (struct channel_message){ header->kind, header + 1, bytes };
            return 1;
        }
        if (header->kind == LINK_RECEIPT || sequence_is_before(""",
        "no excuse|too often|wrong word",
    ),
    "cancel-without-fence": Bug(
        "proxy/link/receiver.c",
        "link_hold(chunk, &receiver->cancelled, link->invited);",
        "link_hold(chunk, &receiver->cancelled, 0);",
        "was written after",
    ),
    "resend-without-fence": Bug(
        "proxy/link/sender.c",
        "MIN(path->fenced_epoch, path->peer_fenced_epoch);",
        "path->fenced_epoch;",
        "no excuse|for ever|wrong word|was written after",
    ),
    "charge-leaked-on-refusal": Bug(
        "daemon/clients/pins.c",
        "\tif (r < 0)\n\t\trefund(pin);\n",
        "",
        r"left with \d+ pinned bytes",
    ),
    "charge-leaked-by-claim": Bug(
        "daemon/rails/claims.c",
        "\tcharge_refund(&claim->counter_charge);\n",
        "",
        r"left with \d+ counters",
    ),
    "queue-pair-never-yields": Bug(
        "daemon/peers/queue_pair.c",
        "return MAX(due_ns, qp->active_ns);",
        "return NEVER;",
        "no excuse",
    ),
    "refused-site-kept": Bug(
        "daemon/clients/site_record.c",
        "{ .kind = ENGINE_DISCARD_SITE }",
        "{ .kind = ENGINE_WITHDRAW }",
        r"left with \d+ sites",
    ),
    "loss-fails-bystanders": Bug(
        "proxy/engine/departures.c",
        "peer->place.node != node || site",
        "!node || site",
        "no excuse",
    ),
    "upgrade-forgets-a-dial": Bug(
        "daemon/peers/keep.c",
        "\tif (is_pursued)\n\t\tdata_link_retry(link);\n",
        "",
        "no excuse|for ever",
    ),
    "round-published-uncommitted": Bug(
        "proxy/engine/relays/commits.c",
        "uint32_t committed = committed_of_head(hosted, &wired->ruling);",
        "uint32_t committed = head_is_packed(hosted) ? rounds_finished(hosted) : 0;",
        "wrong word|no excuse",
    ),
}


def patch(name: str, copy: Path) -> None:
    bug = BUGS[name]
    text = (ROOT / bug.file).read_text()
    if text.count(bug.sound) != 1:
        sys.exit(f"{name} no longer applies to {bug.file}; mend its entry in {__file__}")
    copy.write_text(text.replace(bug.sound, bug.broken))


def compile_command(build: Path, file: str) -> list[str]:
    """The compiler and the flags of that file, without what names files."""
    entries = json.loads((build / "compile_commands.json").read_text())
    entry = next(each for each in entries if (build / each["file"]).resolve() == ROOT / file)
    words = shlex.split(entry["command"])
    return words[: words.index("-MD")]


def link_command(build: Path, planted: Path, program: Path) -> list[str]:
    listing = ["ninja", "-t", "commands", "-s", TEST]
    words = shlex.split(subprocess.check_output(listing, cwd=build, text=True))
    at = words.index("-o") + 1
    return [*words[:at], str(program), str(planted), "-s", *words[at + 1 :]]


def find_symptom(program: Path, symptom: str) -> re.Match[str] | None:
    """Runs seeds until one fails in that way."""
    seeds = {"RAIL_TEST_SEED": "1", "RAIL_TEST_SEEDS": str(MOST_SEEDS), "MALLOC_PERTURB_": "0"}
    pattern = re.compile(rf"RAIL_TEST_SEED=(\d+): (.*(?:{symptom}).*)")
    with subprocess.Popen(
        [program],
        env=os.environ | seeds,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as test:
        found = next(filter(None, map(pattern.search, test.stdout or ())), None)
        os.killpg(test.pid, signal.SIGKILL)
    return found


def is_caught(build: Path, name: str, scratch: Path) -> bool:
    source, planted, program = scratch / "planted.c", scratch / "planted.o", scratch / "test"
    patch(name, source)
    compiling = [*compile_command(build, BUGS[name].file), "-O0", "-c", str(source)]
    subprocess.run([*compiling, "-o", planted], cwd=build, check=True)
    subprocess.run(link_command(build, planted, program), cwd=build, check=True)
    found = find_symptom(program, BUGS[name].symptom)
    verdict = f"caught by seed {found[1]}: {found[2]}" if found else "NOT CAUGHT"
    print(f"{name}: {verdict}", flush=True)
    return found is not None


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(BUGS):
        sys.exit(f"Usage: planted.py BUILD-DIR [NAME]...\nThe bugs: {', '.join(BUGS)}")
    build = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        caught = [is_caught(build, name, Path(scratch)) for name in sys.argv[2:] or BUGS]
    sys.exit(not all(caught))


if __name__ == "__main__":
    main()
