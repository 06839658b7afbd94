"""Reads C declarations as facts, by compiling them and reading the debug information.

A fact is a name and a value, both text. Types are spelled by what they are, so that a typedef, a
qualifier or a parameter's name can change freely.
"""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ENTRY = re.compile(r" <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)")
ATTRIBUTE = re.compile(r" +<\w+> +DW_AT_(\w+) *: (?:\(.*?\): )?(.*)")
DEFINITION = re.compile(r"^(?:typedef )?((?:struct|union|enum) \w+) \{", re.M)
MACRO = re.compile(r"^#define (\w+)[ \t]+((?:.*\\\n)*.*)", re.M)
# A macro that is a number has only capitals in it, but for these.
LOWER_CASE = re.compile(r"\b(?!u?int\d+_t|sizeof|struct|round_up)[a-z_]\w*")
KINDS = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}
TRANSPARENT = {"typedef", "const_type", "volatile_type", "atomic_type", "restrict_type"}
PROBE = "recorded_"


@dataclass
class Entry:
    tag: str
    attributes: dict = field(default_factory=dict)
    children: list = field(default_factory=list)

    @property
    def name(self):
        return self.attributes.get("name", "")

    def number(self, attribute, default=0):
        return int(self.attributes.get(attribute, str(default)).split()[0], 0)


class Unit:
    """One compiled file."""

    def __init__(self, text, folders):
        command = ["gcc", "-std=gnu11", "-D_GNU_SOURCE", '-DRAILYARD_VERSION=""', "-w", "-gdwarf-5"]
        command += ["-fno-eliminate-unused-debug-types", *(f"-I{each}" for each in folders)]
        with tempfile.TemporaryDirectory() as folder:
            made = f"{folder}/unit.o"
            subprocess.run(
                [*command, "-xc", "-c", "-", "-o", made], input=text.encode(), check=True
            )
            dump = subprocess.check_output(
                ["readelf", "--debug-dump=info", made], text=True, env={**os.environ, "LC_ALL": "C"}
            )
        self.entries, path = {}, []
        for line in dump.splitlines():
            if match := ATTRIBUTE.match(line):
                path[-1].attributes[match[1]] = match[2].strip()
            elif match := ENTRY.match(line):
                entry = self.entries[int(match[2], 16)] = Entry(match[3])
                del path[int(match[1]) :]
                if path:
                    path[-1].children.append(entry)
                path.append(entry)
        self.top = path[0].children
        self.defined = {
            f"{KINDS[entry.tag]} {entry.name}": entry
            for entry in self.top
            if entry.tag in KINDS and entry.name and "declaration" not in entry.attributes
        }

    def type_of(self, entry):
        """None for void."""
        while reference := entry.attributes.get("type"):
            entry = self.entries[int(reference.split()[0].strip("<>,"), 16)]
            if entry.tag not in TRANSPARENT:
                return entry
        return None

    def spell(self, kind, embedded):
        """Adds the named types that it holds by value to `embedded`."""
        if kind is None:
            return "void"
        inner = self.type_of(kind)
        if kind.tag == "pointer_type":
            return self.spell(inner, []) + " *"
        if kind.tag == "array_type":
            lengths = (
                each.number("count", each.number("upper_bound", -1) + 1) for each in kind.children
            )
            return self.spell(inner, embedded) + "".join(f"[{each or ''}]" for each in lengths)
        if kind.tag == "subroutine_type":
            parameters = (self.spell(self.type_of(each), embedded) for each in kind.children)
            return f"{self.spell(inner, embedded)} ({', '.join(parameters)})"
        if kind.tag in KINDS:
            name = f"{KINDS[kind.tag]} {kind.name}".strip()
            embedded += [name] if kind.name else []
            return name
        if kind.name in ("char", "_Bool", "float", "double"):
            return kind.name
        return f"{'u' if 'unsigned' in kind.name else 'i'}{8 * kind.number('byte_size')}"

    def add_members(self, facts, prefix, kind, base, embedded):
        for member in kind.children:
            if member.tag != "member":
                continue
            inner, offset = self.type_of(member), base + member.number("data_member_location")
            name = f"{prefix}.{member.name}" if member.name else prefix
            if inner.tag in ("structure_type", "union_type") and not inner.name:
                self.add_members(facts, name, inner, offset, embedded)
            elif "bit_size" in member.attributes:
                bit = 8 * base + member.number("data_bit_offset")
                facts[name] = f"{member.number('bit_size')} bits at bit {bit}"
            elif not member.name.startswith("reserved"):
                facts[name] = f"{self.spell(inner, embedded)} at {offset}"

    def add_types(self, facts, names):
        names = list(names)
        for name in names:
            if name not in self.defined:
                raise LookupError(f"there is no {name}; mend its name in boundaries.py")
            kind = self.defined[name]
            if name in facts:
                continue
            facts[name] = f"{kind.number('byte_size')} bytes"
            self.add_members(facts, name, kind, 0, names)
            for each in kind.children:
                if each.tag == "enumerator":
                    facts[f"{name}.{each.name}"] = str(each.number("const_value"))

    def add_probes(self, facts):
        for entry in self.top:
            if entry.tag == "variable" and entry.name.startswith(PROBE):
                function = self.type_of(self.type_of(entry))
                facts[f"function {entry.name.removeprefix(PROBE)}"] = self.spell(function, [])
            for each in entry.children:
                if each.tag == "enumerator" and each.name.startswith(PROBE):
                    facts[each.name.removeprefix(PROBE)] = str(each.number("const_value"))


def numbers_in(text):
    for name, body in MACRO.findall(text):
        body = re.sub(r"/\*.*|struct \w+", "", body, flags=re.S)
        if '"' not in body and not LOWER_CASE.search(body) and not name.endswith("_VERSION"):
            yield name


def read(sources, folders, functions=()):
    """`sources` maps a file to the types and macros that count, or to None if all of them do.

    Headers are compiled together, and each C file alone.
    """
    facts = {}
    headers = [name for name in sources if name.endswith(".h")]
    for files in [headers, *([name] for name in sources if name not in headers)]:
        names = []
        for name in files:
            text = next(path for each in folders if (path := Path(each, name)).exists()).read_text()
            whole = [*DEFINITION.findall(text), *numbers_in(text)]
            # Times are a policy of each side, and fix nothing about the bytes.
            names += sources[name] or [each for each in whole if not each.endswith("_NS")]
        lines = [f'#include "{name}"' for name in files]
        lines += [f"enum {{ {PROBE}{name} = {name} }};" for name in names if " " not in name]
        if files is headers:
            lines += [f"__typeof__({name}) *{PROBE}{name};" for name in functions]
        unit = Unit("\n".join(lines), folders)
        unit.add_types(facts, (name for name in names if " " in name))
        unit.add_probes(facts)
    return facts
