import shutil

import pandas as pd
import pytest

from splade_os import SparseIndex, SpladeEncoder
from splade_os.encoding.checkpoint.files import ModelFiles
from splade_os.encoding.config import DEFAULT_MODEL
from splade_os.errors import IndexStateError
from tests.support.indexes import ids, jsonl, own_fields, owned_index, read_jsonl, sources
from tests.support.proxy import proxy
from tests.support.shared import shared

DOCUMENTS = [
    {"id": "a", "title": "cats", "text": "the small cats", "year": 2020},
    {"id": "b", "title": "taxes", "text": "money in the bank", "year": 2021},
    {"id": "c", "text": ""},
]


def counts(encoded=0, **given):
    none = {"written": 0, "unchanged": 0, "skipped": 0, "failed": 0}
    return {"read": sum(given.values()), "encoded": encoded} | none | given


def test_a_second_run_encodes_only_changed_text(client, name, encoder, encoded):
    index = SparseIndex.create(client, name, encoder)
    assert index.add(DOCUMENTS).counts() == counts(written=3, encoded=2)
    encoded.clear()
    assert SparseIndex.open(client, name).add(DOCUMENTS).counts() == counts(unchanged=3)
    changed = [DOCUMENTS[0] | {"year": 1999}, DOCUMENTS[1] | {"text": "dogs"}, DOCUMENTS[2]]
    assert index.add(changed).counts() == counts(written=2, unchanged=1, encoded=1)
    assert encoded == ["taxes dogs"]
    assert [hit.source for hit in index.search("cats", 1)] == [
        {"title": "cats", "text": "the small cats", "year": 1999}
    ]
    assert len(sources(client, name)) == 3


def test_records_without_ids_make_no_duplicates(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add([{"text": "cats", "n": 1}, {"text": "cats", "n": 2}])
    assert index.add([{"n": 1, "text": "cats"}]).counts() == counts(unchanged=1)
    assert len(sources(client, name)) == 2


def test_the_last_record_of_an_id_wins(client, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add([{"id": 1, "text": "cats"}])
    index.add([{"id": 1, "text": text} for text in ("dogs", "taxes", "cats")], concurrency=4)
    assert sources(client, name)["1"]["text"] == "cats"
    assert ids(index.search("cats")) == ["1"]


def test_a_data_frame(client, name, encoder):
    frame = pd.DataFrame(
        {"id": [2**62 + 1, 2], "text": ["cats", None], "at": pd.to_datetime(["2020-01-02", None]), "n": [1, 2]}
    )
    SparseIndex.create(client, name, encoder, ["text"]).add(frame)
    stored = {key: own_fields(source) for key, source in sources(client, name).items()}
    assert stored == {str(2**62 + 1): {"text": "cats", "at": "2020-01-02T00:00:00", "n": 1}, "2": {"n": 2}}


def test_bad_records_fail_alone_and_can_be_fed_back(cli, client, name, toy, tmp_path):
    records = [{"id": 1, "text": "cats", "year": 1}, {"id": "x" * 513, "text": "a"}, {"id": "", "text": "a"}, [1]]
    source = jsonl(tmp_path / "in.jsonl", records)
    source.write_text(source.read_text() + '\n{"cut\n')
    assert cli("index", name, source, "--model", toy, "--json", status=1) == counts(written=1, failed=4, encoded=1)
    jsonl(source, [{"id": 2, "text": "dogs", "year": "soon"}, {"id": 3, "text": "bank"}])
    assert cli("index", name, source, "--failures", "bad.jsonl", "--json", status=1) == counts(
        written=1, failed=1, encoded=2
    )
    (failure,) = read_jsonl(tmp_path / "bad.jsonl")
    assert "year" in failure["_error"]
    cli("index", name, jsonl(source, [failure | {"year": 2}]))
    assert own_fields(sources(client, name)["2"]) == {"text": "dogs", "year": 2}


def test_encode_then_index_needs_no_model_and_gives_the_same_index(cli, client, name, toy, tmp_path):
    model, source = shutil.copytree(toy, tmp_path / "model"), jsonl(tmp_path / "in.jsonl", DOCUMENTS)
    cli("index", name, source, "--model", model, "--prune", "alpha_mass:0.8")
    cli("encode", source, "-o", "vectors.jsonl.gz", "--model", model, "--prune", "alpha_mass:0.8")
    shutil.rmtree(model)
    cli("index", f"{name}-two", "vectors.jsonl.gz")
    assert sources(client, name) == sources(client, f"{name}-two")
    assert cli("search", name, "cats", "--model", toy, "--json")["hits"][0]["id"] == "a"
    cli("switch", name, "splade", "--model", toy, "--query-mode", "terms")
    assert len(cli("search", name, "cats", "--print-query")["query"]["bool"]["should"]) == 1


def test_foreign_vectors_need_their_model_and_scale(cli, client, name, toy, tmp_path):
    source = jsonl(tmp_path / "in.jsonl", [{"id": "1", "contents": "x", "vector": {"cats": 150, ".": 25, "no": 0}}])
    assert "--model" in cli("index", name, source, status=1)
    assert "--scale" in cli("index", name, source, "--model", toy, status=1)
    cli("index", name, source, "--model", toy, "--scale", 100)
    assert sources(client, name)["1"]["splade"] == {"cats": 1.5, "%2E": 0.25}
    assert "--model" in cli("index", name, source, "--scale", 100, status=1)


def test_a_bare_vector_leaves_other_fields_alone(client, name, encoder):
    index = SparseIndex.create(client, name, encoder)
    index.add(DOCUMENTS)
    index.add([{"id": "a", "vector": {"zebra": 1.0}}, {"id": "new", "vector": {"zebra": 2.0}}])
    stored = sources(client, name)["a"]
    assert (stored["year"], stored["splade"]) == (2020, {"zebra": 1.0})
    assert index.backfill().written == 0
    assert ids(index.search({"zebra": 1})) == ["new", "a"]


def test_conflicts_are_refused_before_anything_is_written(cli, client, name, toy, other_toy, tmp_path):
    cli("index", name, jsonl(tmp_path / "in.jsonl", DOCUMENTS), "--model", toy)
    more = jsonl(tmp_path / "more.jsonl", [{"id": "d", "text": "dogs"}])
    cli("encode", more, "-o", "other.jsonl", "--model", other_toy)
    for options in (["--model", other_toy], ["--max-length", 64], ["--truncate"], ["--text-field", "text"]):
        assert "new --field" in cli("index", name, more, *options, status=1)
    assert "new --field" in cli("index", name, "other.jsonl", status=1)
    assert "of type long" in cli("index", name, more, "--field", "year", "--model", toy, status=1)
    assert "different model" in cli("search", name, "cats", "--model", other_toy, status=1)
    assert len(sources(client, name)) == 3
    assert cli("index", name, more, "--exact", "--model", toy, "--json") == counts(written=1, encoded=1)


def test_a_misspelt_text_field_lists_the_fields_found(cli, client, name, toy, tmp_path):
    source = jsonl(tmp_path / "in.jsonl", DOCUMENTS)
    assert "text, title, year" in cli("index", name, source, "--model", toy, "--text-field", "txt", status=1)
    assert not client.indices.exists(index=name)


def test_another_fields_vector_survives_while_its_text_does(client, name, encoder, other_toy):
    first = SparseIndex.create(client, name, encoder)
    first.add(DOCUMENTS)
    second = SparseIndex.create(client, name, SpladeEncoder.from_pretrained(other_toy), field="second")
    second.add(DOCUMENTS)
    first.add([DOCUMENTS[0] | {"year": 1}, DOCUMENTS[1] | {"text": "dogs"}])
    stored = sources(client, name)
    assert {"splade", "second"} <= stored["a"].keys()
    assert "second" not in stored["b"]


def test_another_tools_field_is_read_but_never_written(client, name, encoder, toy):
    mappings = {"properties": {"tokens": {"type": "rank_features"}}}
    owned_index(client, name, {"1": {"text": "cats", "tokens": {"cats": 2.0}}}, mappings)
    index = SparseIndex.open(client, name, field="tokens", model=toy)
    assert [hit.score for hit in index.search("cats", query_mode="terms")] == [2]
    with pytest.raises(IndexStateError, match="only read"):
        index.backfill()
    with pytest.raises(IndexStateError, match="another tool"):
        SparseIndex.create(client, name, encoder, ["text"], field="tokens")


def test_a_newer_format_is_refused(client, name):
    owned_index(client, name, {}, {"_meta": {"splade_os": {"format": 99}}})
    with pytest.raises(IndexStateError, match="newer splade-os"):
        SparseIndex.open(client, name)


def test_a_new_field_is_hidden_from_the_fieldless_queries_of_recent_elasticsearch(
    cli, client, url, name, toy, other_toy, quick_rereads
):
    """The proxy only names the product. Users go on saying `splade` and `next`."""
    root = 200, b'{"version": {"number": "8.7.0", "build_flavor": "default"}}'
    owned_index(client, name, documents := {"1": {"text": "cats"}, "2": {"text": "dogs"}})
    cli("backfill", name, "--model", toy, "--field", "older")
    with proxy(url, lambda request: root if request.path == "/" else request.forward()) as address:
        at = ["--url", address]
        assert cli("backfill", name, "--field", "older", "--json", *at)["unchanged"] == 2
        for _ in range(2):
            cli("backfill", name, "--model", other_toy, "--field", "next", *at)
        cli("switch", name, "next", *at)
        assert [each["field"] for each in cli("status", name, "--json", *at)["fields"]] == ["_next", "older"]
        for options in ([], ["--field", "next"], ["--field", "_next"]):
            (hit,) = cli("search", name, "cats", "-k", 1, "--json", *options, *at)["hits"]
            assert (hit["id"], hit["source"]) == ("1", documents["1"])
        assert "next_terms.literal" in client.field_caps(index=name, fields="*")["fields"]
        for field in ("older", "next"):
            cli("remove", name, "--field", field, *at)
    assert sources(client, name) == documents


def test_the_default_model_prunes_new_fields_as_its_publisher_does(cli, client, name, monkeypatch):
    def pruning(field):
        return SparseIndex.open(client, name, field=field).field.config.prune

    monkeypatch.setattr(ModelFiles, "_snapshot", lambda _: shared("models/splade-tiny"))
    owned_index(client, name, {"1": {"text": "the small cats of the old castle"}})
    cli("backfill", name, "--prune", "none")
    cli("backfill", name, "--field", "new")
    whole, pruned = (sources(client, name)["1"][field] for field in ("splade", "new"))
    assert pruned == {token: weight for token, weight in whole.items() if weight >= 0.1 * max(whole.values())} != whole
    # A field that exists keeps its own setting, however the model is named.
    assert cli("backfill", name, "--model", DEFAULT_MODEL, "--json")["unchanged"] == 1
    assert SparseIndex.create(client, name, SpladeEncoder.from_pretrained(), ["text"]).backfill().unchanged == 1
    assert (pruning("splade"), pruning("new")) == (None, "max_ratio:0.1")


@pytest.mark.parametrize("kind", ["object", "nested"])
def test_another_tools_field_at_a_dotted_path(cli, client, name, toy, kind):
    """Without the plugin nothing can match a token with a dot, and the explanation agrees."""
    mappings = {"properties": {"chunks": {"type": kind, "properties": {"tokens": {"type": "rank_features"}}}}}
    chunks = [{"tokens": {"cats": 2.0, ".": 1.0}}, {"tokens": {"dogs": 0.5}}][: 2 if kind == "nested" else 1]
    owned_index(client, name, {"1": {"n": 1, "chunks": chunks}}, mappings)
    index = SparseIndex.open(client, name, field="chunks.tokens", model=toy)
    (hit,) = index.search("cats. dogs", query_mode="terms", filter={"term": {"n": 1}})
    explanation = index.explain("cats. dogs", "1", query_mode="terms")
    assert (hit.score, "tokens" in str(hit.source)) == (2, False)
    assert ([(term.token, term.contribution) for term in explanation.terms], explanation.notes) == ([("cats", 2)], [])
    assert cli("inspect", name, "--field", "chunks.tokens", "--model", toy, "--json")["longest_postings"]["cats"]
