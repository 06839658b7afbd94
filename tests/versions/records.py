"""What was recorded of a boundary, and whether today's facts keep to it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent / "records"
COMMAND = "./dev build record-versions"


@dataclass
class Boundary:
    name: str
    raised: str  # what to raise for an incompatible change
    version: Callable[[], str]
    facts: Callable[[], dict]
    allows_additions: bool = False
    may_grow: Callable[[str, dict], bool] = lambda name, facts: False
    is_unseen: Callable[[str], bool] = lambda name: False  # by this build, and so left as recorded

    @property
    def path(self):
        return FOLDER / f"{self.name}.txt"

    def unseen(self):
        recorded = self.read()[1] if self.path.exists() else {}
        return {name: value for name, value in recorded.items() if self.is_unseen(name)}

    def write(self):
        facts = self.facts() | self.unseen()
        lines = [f"# Made by {COMMAND}", f"version = {self.version()}"]
        self.path.write_text("\n".join(lines + [f"{k} = {v}" for k, v in facts.items()]) + "\n")

    def read(self):
        facts = dict(line.split(" = ", 1) for line in self.path.read_text().splitlines()[1:])
        return facts.pop("version"), facts

    def has_grown(self, name, old, new):
        sizes = [int(each[name].split()[0]) for each in (old, new) if each[name].endswith(" bytes")]
        return len(sizes) == 2 and sizes[0] < sizes[1] and self.may_grow(name, old)

    def breaches(self, old, new):
        for name, value in old.items():
            if name not in new:
                yield f"{name} is gone"
            elif new[name] != value and not self.has_grown(name, old, new):
                yield f"{name} was {value}, and is {new[name]}"
        for name, value in new.items():
            if name not in old and not self.allows_additions:
                yield f"{name} is new"
            elif name not in old and is_in_old_padding(name, value, old):
                yield f"{name} lies in padding, which older programs need not have zeroed"

    def complaint(self):
        """None if all is well."""
        version, old = self.read()
        if version != self.version():
            return f"The version is now {self.version()}, and {version} is recorded. Run: {COMMAND}"
        if breaches := list(self.breaches(old, self.facts() | self.unseen())):
            more = [f"and {len(breaches) - 20} more"] if len(breaches) > 20 else []
            advice = (
                f"Other builds of version {version} would disagree. Undo the change, or raise "
                f"{self.raised} and run: {COMMAND}\n"
                "If only names have changed, or no release has this version, just run that."
            )
            return "\n".join([*breaches[:20], *more, advice])
        return None


def is_sized(name, facts):
    return facts.get(f"{name}.size") == "u64 at 0"


def is_in_old_padding(name, value, old):
    """An older program's `size` would claim such a field of its options."""
    owner = name.split(".")[0]
    return is_sized(owner, old) and int(value.split()[-1]) < int(old[owner].split()[0])
