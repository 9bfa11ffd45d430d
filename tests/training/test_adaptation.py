"""`adapt`, against a real index."""

import json
import shlex
from pathlib import Path

import pytest

from splade_os import SparseIndex, SpladeEncoder
from splade_os.encoding.runtime import Runtime
from splade_os.errors import ModelError, ModelUnavailableError
from splade_os.formats.triples import Triple
from splade_os.training.adapt import adapt
from splade_os.training.data.corpus import Corpus
from splade_os.training.data.pseudo_queries import PseudoQuery, draw_pseudo_queries
from splade_os.training.data.unlabelled import confirmed, proposed
from splade_os.training.defaults import DEFAULT_GENERATOR
from splade_os.training.engine.generator import Generator
from splade_os.training.pipelines import adaptation
from splade_os.training.pipelines.verdict import verdict


@pytest.mark.one_server
@pytest.mark.parametrize("log", [[], ["--queries", "queries.tsv"]])
def test_adapt(cli, client, name, encoder, teacher, generator, documents, snapshot, log):
    command = ["adapt", name, "-o", "out", "--teacher", teacher, "--generator", generator, "--query-count", 60, *log]
    assert "no SPLADE model to adapt" in cli(*command, status=1)
    SparseIndex.create(client, name, encoder, ["text"]).backfill()
    before = snapshot()
    record = cli(*command, "--json")
    assert snapshot() == before
    assert record["validation_queries"] == 15
    assert bool(record["queries"]["logged"]) == bool(log)
    assert record["queries"]["cut_from_text"]
    assert 0 < record["before"]["nDCG@10"] <= 1
    assert record["after"]["nDCG@10"] > record["before"]["nDCG@10"] or not record["recommended"]
    assert ("is recommended" in cli(*command)) == record["recommended"]
    assert SpladeEncoder.from_pretrained("out").config.model.weights != encoder.config.model.weights
    assert "model-labelled" in Path("out/README.md").read_text()


@pytest.mark.one_server
def test_adapt_judges_the_serving_model_and_its_advice_can_be_followed(
    cli, client, name, toy, teacher, documents, monkeypatch
):
    cli("backfill", name, "--field", "adapted", "--model", toy, "--text-field", "text", "--prune", "frequent:1")
    serving, indexed, temporary = SparseIndex.open(client, name).encoder.config, [], Corpus.temporary

    def recording(corpus, texts, encoder, name):
        indexed.append(encoder.config)
        return temporary(corpus, texts, encoder, name)

    monkeypatch.setattr(Corpus, "temporary", recording)
    monkeypatch.setattr(adaptation, "verdict", lambda *arguments: verdict(*arguments) | {"recommended": True})
    options = ["--teacher", teacher, "--generator", "none", "--query-count", 30, "--steps", 2]
    for output, base in (("first", []), ("second", ["--base-model", "first"])):
        advice = cli("adapt", name, "-o", output, *options, *base)
        assert indexed[-2] == serving != indexed[-1]
    commands = [shlex.split(line)[1:] for line in advice.splitlines() if line.startswith("splade-os ")]
    for command in commands:
        cli(*command)
    assert SparseIndex.open(client, name).field.name == "adapted_2"


@pytest.mark.one_server
def test_python_and_a_default_generator_that_cannot_be_fetched(client, name, encoder, teacher, documents, monkeypatch):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.backfill()
    with pytest.raises(ModelUnavailableError):
        adapt(index, "adapted", teacher=teacher, generator="./missing")
    monkeypatch.setattr(adaptation, "DEFAULT_GENERATOR", "./missing")
    record = adapt(index, "adapted", teacher=teacher, generator="./missing", query_count=30, steps=2, ramp=0.5)
    assert (record["validation_queries"], record["queries"]["generated"]) == (7, 0)
    settings = json.loads(Path("adapted/training.json").read_text())["settings"]
    assert (settings["steps"], settings["ramp"], settings["loss"]) == (2, 0.5, "ranking")


def test_another_kind_of_model_is_no_generator(toy):
    with pytest.raises(ModelError, match="no sequence-to-sequence model"):
        Generator(toy, Runtime())


@pytest.mark.slow
def test_the_default_generator_writes_about_the_text():
    texts = ["Honey bees find flowers by scent and colour.", "The Nile floods every summer and waters Egypt's fields."]
    generator = Generator(DEFAULT_GENERATOR, Runtime(device="cpu"))
    bees, river = generator.queries(texts, 0)
    assert ("bee" in " ".join(bees).lower(), "nile" in " ".join(river).lower()) == (True, True)
    assert generator.queries(texts, 0) == [bees, river] != generator.queries(texts, 1)


@pytest.mark.one_server
def test_a_made_up_query_must_find_its_own_document(client, name, encoder, documents):
    texts = {key: text for key, text in documents.items() if key != "copy"}
    with Corpus.open(client, name).temporary(texts, encoder, f"{name}-copy") as copy:
        far = next(key for key in texts if key not in copy.search([texts["d2"]], 15, "hybrid")[0])
        queries = [PseudoQuery(texts["d1"], "d1"), PseudoQuery(texts["d2"], far), PseudoQuery(texts["d3"])]
        triples = list(proposed(copy, texts, queries, 0))
        neighbour = copy.search([texts["d1"]], 2, "bm25")[0][1]
    pairs = [(texts["d1"], texts["d1"]), (texts["d1"], texts[neighbour]), *[(texts["d3"], texts["d3"])] * 3]
    assert [(each.query, each.positive) for each in triples] == pairs


def test_the_teacher_settles_each_triple():
    margins = [("good", 2), ("good", -1), ("bad", -1), ("bad", 3), ("logged", -2), ("logged", 0), ("logged", 1)]
    kept = confirmed((Triple(query, "a", "b", margin) for query, margin in margins), {"logged"})
    assert list(kept) == [Triple("good", "a", "b", 2), Triple("logged", "b", "a", 2), Triple("logged", "a", "b", 1)]


def test_only_a_clearly_better_model_is_recommended():
    class Judge:
        def scores(self, pairs):
            return [float(text) for _, text in pairs]

    queries, texts = [PseudoQuery(f"q{at}", "", "") for at in range(20)], {key: key for key in "123"}
    good, bad = [["3", "2"]] * 20, [["1", "2"]] * 15 + [["2"]] * 5

    def recommended(before, after):
        return verdict(Judge(), queries, texts, before, after)["recommended"]

    assert recommended(bad, good)
    assert not any([recommended(good, bad), recommended(good, good), recommended(good, [[]] * 20)])
    assert not recommended(bad, [good[0], *bad[1:]])


def test_a_pseudo_query_is_taken_out_of_its_document():
    text = "How bees find flowers. They follow scent over miles. Colour guides them at the end."
    queries = list(draw_pseudo_queries({str(at): text for at in range(9)}, 0))
    assert len({each.query for each in queries}) == len(queries) >= 3
    assert all(each.query in text and each.query not in each.rest for each in queries)
