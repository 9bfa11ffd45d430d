"""Pruning by document frequency: the rule, and that every way of writing agrees on its thresholds."""

import random
from collections import Counter

import pytest

from splade_os import SparseIndex, SpladeEncoder
from splade_os.errors import InputError
from splade_os.pruning import Pruning, Thresholds
from tests.support.indexes import jsonl, owned_index, read_jsonl, sources
from tests.support.jobs import assert_has_vectors, corpus, now_and_then_long, records

once = pytest.mark.one_server


def sample(scale=1.0):
    rng, tokens = random.Random(0), [f"t{n}" for n in range(400)]
    draw = (rng.choices(tokens, [1 / (n + 1) for n in range(400)], k=40) for _ in range(1000))
    return [{token: scale * rng.expovariate(2) for token in chosen} for chosen in draw]


def test_thresholds_rise_with_frequency_and_follow_the_models_scale():
    vectors = sample()
    table, holders = Thresholds.of(vectors), Counter(token for vector in vectors for token in vector)
    for token, threshold in table.by_token.items():
        assert threshold == pytest.approx(0.9 * (holders[token] / 1000) ** (1 / 3), abs=0.013)
    assert table.unlisted < min(table.by_token.values()) and table.by_token["t0"] == 0.9
    rule = Pruning("frequent", 1, table)
    # The five heaviest have a mean of 1.
    heaviest = {"t0": 2.0, "t1": 0.5, "a": 1.5, "b": 0.5, "c": 0.5}
    assert rule(heaviest | {"d": 0.13, "e": 0.11}) == {"t0": 0.2, "a": 1.32, "b": 0.44, "c": 0.44, "d": 0.114}
    assert Pruning("frequent", 2, table)({"t0": 0.1, "t1": 0.2}) == {"t1": 0.2}
    scaled = Pruning("frequent", 1, Thresholds.of(sample(100)))
    assert [rule(each).keys() for each in vectors] == [scaled(each).keys() for each in sample(100)]
    assert sum(len(Pruning("frequent", 2, table)(each)) for each in vectors) < sum(len(rule(each)) for each in vectors)


def test_a_bare_encoder_needs_a_sample(encoder):
    with pytest.raises(InputError, match="sample"):
        encoder.with_pruning("frequent:1").encode_documents(["cats"])
    texts = [each["text"] for each in corpus(200).values()]
    pruned = encoder.with_pruning("frequent:1", texts).encode_documents(texts)
    assert 0 < sum(map(len, pruned)) < sum(map(len, encoder.encode_documents(texts)))


def thresholds(client, name, field=None):
    return SparseIndex.open(client, name, field=field).field.config.thresholds


@once
@pytest.mark.parametrize("passages", ["--passages", "--no-passages"])
def test_slices_files_and_later_writes_agree(cli, client, name, toy, tmp_path, passages):
    # Sorted, so that the file's start is no sample of it.
    documents = dict(sorted(corpus(1300, now_and_then_long).items(), key=lambda item: item[1]["text"]))
    file = jsonl(tmp_path / "a.jsonl", records(documents))
    options = ["--model", toy, "--text-field", "text", "--prune", "frequent:1", passages]
    for part in ("0/2", "1/2"):
        cli("encode", file, "-o", f"part{part[0]}.jsonl", "--slice", part, *options)
    lines = read_jsonl(tmp_path / "part0.jsonl")
    assert 1 < sum("levels" in line["_encoding"]["recipe"]["thresholds"] for line in lines) < 10
    fragment = jsonl(tmp_path / "fragment.jsonl", lines[1:5])
    assert "lack its table" in cli("index", name, fragment, status=1)
    cli("index", name, jsonl(tmp_path / "rotated.jsonl", lines[1:] + lines[:1]), "part1.jsonl")
    cli("index", name, fragment)
    cli("index", f"{name}-direct", file, *options)
    table = thresholds(client, name)
    assert table == thresholds(client, f"{name}-direct") and table.by_token["zebra"] > table.unlisted

    index = SparseIndex.open(client, name)
    cli("index", name, jsonl(tmp_path / "late.jsonl", [{"id": "late", "text": "cats dogs"}]), *options)
    client.index(index=name, id="own", body=index.enrich([{"text": "zebra storm"}])[0])
    assert thresholds(client, name) == table and index.is_current()
    assert_has_vectors(sources(client, name).values(), index.encoder, has_passages=passages == "--passages")
    assert client.indices.get_mapping(index=name)[name]["mappings"]["_meta"]["splade_os"]["format"] == 2
    assert index.search("zebra storm", total=True).total > 0


@once
def test_slices_of_a_backfill_share_the_first_ones_thresholds(client, name, encoder):
    owned_index(client, name, corpus(1200), number_of_shards=2)
    first, second = (SparseIndex.prepare(client, name, encoder.with_pruning("frequent:1"), ["text"]) for _ in "12")
    assert first.backfill(slice="0/2").written + second.backfill(slice="1/2").written == 1200
    assert first.field == second.field and second.is_current()


@once
@pytest.mark.parametrize("before", ["none", "max_ratio:0.1"])
def test_an_existing_field_is_pruned_without_encoding(cli, client, name, toy, encoded, tmp_path, monkeypatch, before):
    monkeypatch.setattr("splade_os.index.search.tuning.CASES", ())
    documents = corpus(300)
    owned_index(client, name, documents)
    cli("backfill", name, "--model", toy, "--text-field", "text", "--prune", before)
    command = cli("tune", name, "--dry-run", "--json")["pruning"].partition("splade-os ")[2].split()
    encoded.clear()
    assert (cli(*command, "--json")["written"], cli(*command, "--json")["unchanged"], encoded) == (300, 300, [])
    index = SparseIndex.open(client, name, field="pruned")
    stored = list(sources(client, name).values())
    assert_has_vectors(stored, SpladeEncoder.from_config(index.field.config), "pruned")
    assert sum(len(each["pruned"]) for each in stored) < sum(len(each["splade"]) for each in stored)

    (tmp_path / "qrels.csv").write_text(f"query,docid,rating\n{documents['7']['text']},7,1\n")
    sweep = cli("evaluate", name, "--qrels", "qrels.csv", "--sweep", "frequent:1", "--json")
    assert sweep["frequent:1"]["document_terms"] == pytest.approx(sum(len(each["pruned"]) for each in stored) / 300)
