"""The manual's examples are run, its links lead somewhere, and its reference is current."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import splade_os
from splade_os.cli import main
from splade_os.training.settings import Settings
from tests.support import cli_reference, python_reference
from tests.support.manual import blocks, commands, parse, run_examples
from tests.support.shared import ROOT, shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
FROM_SCRATCH = ("README.md", "live-index.md")


@pytest.mark.one_server
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_examples(cli, client, name, team, page):
    scope = {"client": client} | {key: getattr(splade_os, key) for key in splade_os.__all__}
    if page.name not in FROM_SCRATCH:
        cli("backfill", name)
        scope["index"] = splade_os.SparseIndex.open(client, name)
    run_examples(page, cli, name, scope)


@pytest.mark.one_server
def test_the_tutorial_prints_what_it_shows(cli, url, name, monkeypatch, capsys):
    model, printed = shared("models/splade-tiny"), ""
    monkeypatch.chdir(ROOT)
    for language, block in blocks(TUTORIAL)[1:]:
        code = block.replace("localhost:9200", url).replace("articles", name)
        code = code.replace("backfill", f"backfill --model {model}")
        if language == "python":
            exec(code, {})
        elif code.startswith("curl"):
            printed += subprocess.check_output(code, shell=True, text=True) + "\n"
        else:
            printed += "".join(cli(*words) for words in commands(code))

    def lines(text):
        """Times and the last digits of a weight differ between machines."""
        return [
            re.sub(r"^\S+Z INFO|(?<=\.\d)\d+|in \S+ s\.|[─█\s]", "", line)
            for line in text.splitlines()
            if line != "..."
        ]

    shown = "".join(re.findall(r"```text\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    assert set(lines(shown)) <= set(lines(printed + capsys.readouterr().out))


@pytest.mark.parametrize("verb", main.commands)
def test_each_help_has_an_example_that_parses(verb):
    (words,) = commands(main.commands[verb].help.partition("Example: ")[2])
    assert words[0] == verb
    parse(words)


@pytest.mark.parametrize("generator", [cli_reference, python_reference], ids=["cli", "python"])
def test_the_reference_is_current(generator):
    assert generator.FILE.read_text() == generator.reference(), "run `make docs`"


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
