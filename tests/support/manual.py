"""Running the examples of a page of the manual."""

import random
import re
import shlex
from pathlib import Path

import click
import pytest

from splade_os.cli import main
from splade_os.encoding.checkpoint.files import ModelFiles
from tests.support import toys
from tests.support.indexes import jsonl, owned_index

# These run until stopped, need another server, or take minutes. They are parsed here, and run by their own tests.
NOT_RUN = {"--follow", "serve", "local", "--ray", "--import", "--preset", "benchmarks.md"}


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["splade-os"]]


def parse(words):
    command = main.commands[words[0]]
    assert command.make_parser(click.Context(command)).parse_args(words[1:])


@pytest.fixture
def team(client, name, toy, other_toy, teacher, generator, monkeypatch):
    """An index and files under the names that the manual uses. Toy models stand in for those of the hub."""
    models = {"cross-encoder": teacher, "google": generator, "new-model": other_toy}
    monkeypatch.setattr(ModelFiles, "_snapshot", lambda self: models.get(self.name.partition("/")[0], toy))
    monkeypatch.setattr("splade_os.index.mapping.snapshot.REREAD_SECONDS", 0.01)
    rng = random.Random(0)
    documents = {
        str(at): {"title": " ".join(rng.sample(toys.WORDS, 3)), "body": " ".join(rng.sample(toys.WORDS, 12))}
        | {"year": 2020}
        for at in range(50)
    }
    owned_index(client, name, documents)
    jsonl(Path("corpus.jsonl"), ({"id": key, **source} for key, source in documents.items()))
    Path("queries.tsv").write_text("".join(f"q{key}\t{each['title']}\n" for key, each in documents.items()))
    Path("qrels.tsv").write_text("".join(f"q{key}\t{key}\t1\n" for key in list(documents)[:12]))


def run_examples(page, cli, name, scope):
    for language, block in blocks(page):
        code = block.replace("articles", name)
        if language == "python":
            exec(code, scope)
        for words in commands(code) if language == "sh" else ():
            words = ["0/4" if word.endswith("/4") else word for word in words]
            parse(words) if NOT_RUN & {*words, page.name} else cli(*words)
