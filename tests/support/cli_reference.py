"""Writes docs/cli.md from the commands' own help: `make docs`."""

import inspect

import click

from splade_os.cli import main
from tests.support.shared import ROOT

FILE = ROOT / "docs/cli.md"
_SHARED = {
    "Connection options": "url user password api_key bearer_token aws_region aws_service ca_cert client_cert "
    "client_key insecure timeout",
    "Encoder options": "model revision max_length truncate prune pooling activation query_mode query_model idf",
    "Training options": "recipe preset epochs steps batch_size learning_rate lambda_query lambda_document max_length "
    "seed set",
}
_HEAD = """# Command reference

`make docs` generates this page from `splade-os VERB --help`. Results go to stdout and progress to stderr. The exit
status is 1 for an error or any failed record, and 2 for a wrong command line.

For completion, add `eval "$(_SPLADE_OS_COMPLETE=bash_source splade-os)"` to `~/.bashrc`. zsh takes `zsh_source`, and
fish `_SPLADE_OS_COMPLETE=fish_source splade-os | source`.
"""


def _table(rows):
    cells = ((flag.replace("|", r"\|"), text.replace("  ", " ").replace("|", r"\|")) for flag, text in rows)
    return "\n".join(["| Option | |", "|---|---|", *(f"| `{flag}` | {text} |" for flag, text in cells)])


def reference():
    parts, shared = [_HEAD.strip()], {}
    for name, command in sorted(main.commands.items()):
        context = click.Context(command, info_name=name)
        rows = {each.name: each.get_help_record(context) for each in command.params if isinstance(each, click.Option)}
        groups = [title for title, names in _SHARED.items() if rows.keys() >= set(names.split())]
        for title in groups:
            shared[title] = [rows.pop(key) for key in _SHARED[title].split()]
        text, _, example = inspect.cleandoc(command.help).partition("Example: ")
        usage = " ".join(["splade-os", name, *command.collect_usage_pieces(context)])
        parts += [f"## {name}", f"`{usage}`", text.strip(), f"Example: `{example}`", _table(rows.values())]
        links = [f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in groups]
        parts += [f"Also the {' and the '.join(links)}."] if links else []
    return "\n\n".join([*parts, *(f"## {title}\n\n{_table(rows)}" for title, rows in shared.items())]) + "\n"


if __name__ == "__main__":
    FILE.write_text(reference())
