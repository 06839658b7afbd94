"""Holds each boundary to its record, and reports as TAP. With --record, rewrites the records."""

import sys
import tempfile
from pathlib import Path

import declarations
import stored_state
from boundaries import BOUNDARIES

SAMPLE = """
#include <stdint.h>
#define MOST 4u /* of them */
enum kind {
	FIRST, SECOND,
};
struct inner { uint16_t low, high; };
struct options {
	uint64_t size;
	struct inner inner;
	uint32_t count, last;
};
int call(struct options *options, uint32_t flags);
"""
# An edit of the sample, and the strictest of librail's rules and the wire's that lets it pass.
EDITS = [
    ("uint32_t flags", "const unsigned renamed", "wire"),
    ("SECOND,", "SECOND, THIRD,", "librail"),
    ("last;", "last; uint64_t more;", "librail"),
    ("last;", "last, in_padding;", None),
    ("FIRST,", "FIRST, BETWEEN,", None),
    ("count, last", "last, count", None),
    ("uint32_t count", "int32_t count", None),
    ("high;", "high, wider;", None),
    ("uint32_t flags", "uint64_t flags", None),
    ("4u", "5u", None),
]


def misjudged_edits():
    rules = {each.name: each for each in BOUNDARIES}

    def facts(text):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "sample.h").write_text(text)
            return declarations.read({"sample.h": None}, [folder], ["call"])

    old, wrong = facts(SAMPLE), []
    for before, after, expected in EDITS:
        new = facts(SAMPLE.replace(before, after))
        passed = (name for name in ("wire", "librail") if not any(rules[name].breaches(old, new)))
        if (found := next(passed, None)) != expected:
            wrong.append(f"'{before}' to '{after}' passes for {found}, and should for {expected}")
    return "\n".join(wrong)


def check():
    cases = {
        "changes are told apart": misjudged_edits,
        "the stored state is taken over": stored_state.complaint,
        **{f"{each.name} keeps to its version": each.complaint for each in BOUNDARIES},
    }
    failures = 0
    partial = [each.name for each in BOUNDARIES if each.unseen()]
    print(f"1..{len(cases) + len(partial)}")
    for number, (name, case) in enumerate(cases.items(), 1):
        try:
            complaint = case()
        except (LookupError, RuntimeError) as error:
            complaint = str(error)
        print(f"{'not ok' if complaint else 'ok'} {number} - {name}", flush=True)
        if complaint:
            print(f"{name}:\n{complaint}", file=sys.stderr)
            failures += 1
    for number, name in enumerate(partial, len(cases) + 1):
        print(f"ok {number} - the rest of {name} # SKIP this build lacks what it describes")
    return 1 if failures else 0


def record():
    """The stored state is worth more the older it is, so it stays for as long as it loads."""
    if not stored_state.PATH.exists() or stored_state.complaint():
        print("recording a new handed-over state")
        stored_state.record()
        stored_state.answers.cache_clear()
    for boundary in BOUNDARIES:
        if boundary.path.exists() and (complaint := boundary.complaint()):
            print(f"{boundary.name} has changed: {complaint.splitlines()[0]}")
        boundary.write()
    return check()


if __name__ == "__main__":
    sys.exit(record() if sys.argv[1:] == ["--record"] else check())
