"""The manual's examples are run, its links lead somewhere, and its reference is current."""

import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import splade_os
from splade_os.cli import main
from splade_os.encoding.checkpoint.files import ModelFiles
from splade_os.training.settings import Settings
from tests.support import reference, toys
from tests.support.indexes import jsonl, owned_index
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These run until stopped, need another server, or take minutes. They are parsed here, and run by their own tests.
NOT_RUN = {"--follow", "serve", "local", "--ray", "--import", "--preset", "benchmarks.md"}
FROM_SCRATCH = ("README.md", "live-index.md")


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)


def commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["splade-os"]]


def parse(words):
    command = main.commands[words[0]]
    assert command.make_parser(click.Context(command)).parse_args(words[1:])


@pytest.fixture
def team(client, name, toy, other_toy, teacher, monkeypatch):
    """An index and files under the names that the manual uses. Toy models stand in for those of the hub."""
    models = {"cross-encoder": teacher, "new-model": other_toy}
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


@pytest.mark.one_server
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples(cli, client, name, team, page):
    scope = {"client": client} | {key: getattr(splade_os, key) for key in splade_os.__all__}
    if page.name not in FROM_SCRATCH:
        cli("backfill", name)
        scope["index"] = splade_os.SparseIndex.open(client, name)
    for language, block in blocks(page):
        code = block.replace("articles", name)
        if language == "python":
            exec(code, scope)
        for words in commands(code) if language == "sh" else ():
            words = ["0/4" if word.endswith("/4") else word for word in words]
            parse(words) if NOT_RUN & {*words, page.name} else cli(*words)


@pytest.mark.parametrize("verb", main.commands)
def test_each_help_has_an_example_that_parses(verb):
    (words,) = commands(main.commands[verb].help.partition("Example: ")[2])
    assert words[0] == verb
    parse(words)


def test_the_reference_is_current():
    assert reference.FILE.read_text() == reference.reference(), "run `make docs`"


def test_every_training_setting_is_explained():
    page = (ROOT / "docs/training.md").read_text()
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(("typed", "offered"), [("bac", "backfill"), ("index a b --sli", "--slice")])
def test_shell_completion(typed, offered):
    asking = {"_SPLADE_OS_COMPLETE": "bash_complete", "COMP_WORDS": f"splade-os {typed}"}
    asking["COMP_CWORD"] = str(len(typed.split()))
    answer = subprocess.check_output([Path(sys.executable).with_name("splade-os")], env=os.environ | asking, text=True)
    assert answer.split() == [f"plain,{offered}"]
