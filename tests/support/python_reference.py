"""Writes docs/python.md from the signatures and docstrings of what `splade_os` exports: `make docs`."""

import inspect
import re

import splade_os
from tests.support.shared import ROOT

FILE = ROOT / "docs/python.md"
_HEAD = """# Python reference

Import every name on this page from `splade_os`. Your editor and `help()` show the same text, with each parameter's
type. `make docs` generates the page from the source.
"""
_FIRST = [
    "connect",
    "SparseIndex",
    "AsyncSparseIndex",
    "SpladeEncoder",
    "Hits",
    "Hit",
    "Report",
    "Outcome",
    "Explanation",
]
_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?)+)", re.MULTILINE)


def members(kind):
    """The public methods and properties that this package gives a class, in the order of the source."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("splade_os")]
    found = {name: getattr(kind, name) for base in own for name in vars(base) if not name.startswith("_")}
    return {name: each for name, each in found.items() if inspect.isroutine(each) or isinstance(each, property)}


def parameters(function):
    return {name: each for name, each in inspect.signature(function).parameters.items() if name != "self"}


def described(subject):
    """What the docstring says of each parameter or attribute."""
    sections = dict(_SECTION.findall(inspect.getdoc(subject) or ""))
    entries = re.findall(
        r"^    (\w+): (.*(?:\n {8}.*)*)", sections.get("Args", "") + sections.get("Attributes", ""), re.M
    )
    return {name: " ".join(text.split()) for name, text in entries}


def _call(name, function):
    shown = [each.replace(annotation=each.empty) for each in parameters(function).values()]
    signature = re.sub(r"<function .*? at 0x\w+>", "...", str(inspect.Signature(shown)))
    return f"`{'await ' * inspect.iscoroutinefunction(function)}{name}{signature}`"


def _entry(level, name, subject, seen):
    docstring, rows = inspect.getdoc(subject), described(subject)
    parts = [f"{'#' * level} {name}"]
    if inspect.isroutine(subject) or (inspect.isclass(subject) and "Args:" in docstring):
        parts.append(_call(name, subject))
    parts.append(_SECTION.sub("", docstring).strip())
    # A long list of options that several functions share is printed once.
    owners = [seen.setdefault(row, name) for row in rows.items()]
    shared = next((owner for owner in owners if owner != name and owners.count(owner) > 7), None)
    rows = [row for row, owner in zip(rows.items(), owners, strict=True) if owner != shared]
    if rows:
        parts.append("\n".join(["| Name | Meaning |", "|---|---|", *(f"| `{key}` | {text} |" for key, text in rows)]))
    if shared:
        parts.append(f"The other parameters are as for [`{shared}`](#{shared.lower().replace('.', '')}).")
    other = (each for each in _SECTION.findall(docstring) if each[0] not in ("Args", "Attributes"))
    return parts + [f"{title}: {' '.join(text.split())}" for title, text in other]


def reference():
    parts, seen = [_HEAD.strip()], {}
    rest = sorted(set(splade_os.__all__) - set(_FIRST), key=lambda name: (name.endswith("Error"), name.lower()))
    for name in _FIRST + rest:
        subject = getattr(splade_os, name)
        parts += _entry(2, name, subject, seen)
        for key, member in members(subject).items() if inspect.isclass(subject) else ():
            parts += _entry(3, f"{name}.{key}", member, seen)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    FILE.write_text(reference())
