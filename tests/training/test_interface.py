"""The signatures of the training functions, and what they do where torch is not installed."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from splade_os import SparseIndex
from splade_os.training.adapt import adapt
from splade_os.training.distill import distill
from splade_os.training.settings import Settings
from splade_os.training.train import train
from tests.support.indexes import read_jsonl

WITHOUT_TORCH = "import sys; sys.modules.update(torch=None, transformers=None, accelerate=None)\n"
MAIN = "from splade_os.cli import main; main()"
JUDGED = ["--queries", "queries.tsv", "--qrels", "qrels.tsv"]


def without_torch(script, *arguments):
    return subprocess.run([sys.executable, "-c", WITHOUT_TORCH + script, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(("function", "left_out"), [(train, set()), (adapt, set()), (distill, {"loss"})])
def test_every_setting_is_a_documented_keyword_with_no_default_of_its_own(function, left_out):
    parameters = inspect.signature(function).parameters
    assert set(Settings.__struct_fields__) - parameters.keys() == left_out
    assert {parameters[name].default for name in parameters.keys() & set(Settings.__struct_fields__)} == {None}
    assert [name for name in parameters if f"    {name}: " not in function.__doc__] == []


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="lamda_query"):
        train("triples.jsonl", "base", "out", lamda_query=1)


@pytest.mark.parametrize(
    ("verb", "arguments"),
    [("train", "'t.jsonl', 'base', 'out'"), ("distill", "None, {}, {}, 'base', 'out'"), ("adapt", "None, 'out'")],
)
def test_python_names_the_missing_extra(verb, arguments):
    result = without_torch(f"from splade_os.training.{verb} import {verb}; {verb}({arguments})")
    assert "MissingExtraError: Training needs the torch extra" in result.stderr.splitlines()[-1]


@pytest.mark.one_server
def test_commands_without_torch(client, url, name, encoder):
    SparseIndex.create(client, name, encoder, ["text"]).add([{"id": 1, "text": "cats"}, {"id": 2, "text": "old cats"}])
    Path("queries.tsv").write_text("q\tcats\n")
    Path("qrels.tsv").write_text("q\t1\t1\n")
    index, model = [name, "--url", url], ["--base-model", "base", "-o", "out"]
    for command in (["train", "t.jsonl"], ["distill", *index, *JUDGED], ["adapt", *index]):
        result = without_torch(MAIN, *command, *model)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1), result.stderr
        assert "Training needs the torch extra" in result.stderr
    mined = without_torch(MAIN, "mine", *index, *JUDGED, "--mode", "sparse", "-o", "t.jsonl")
    assert mined.returncode == 0, mined.stderr
    assert [triple["negative"] for triple in read_jsonl(Path("t.jsonl"))] == ["old cats"]
    assert "nDCG@10" in without_torch(MAIN, "evaluate", *index, *JUDGED).stdout
