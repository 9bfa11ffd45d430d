"""Text fields that exist only in the mapping, and indexes whose text fields differ."""

import pytest

from splade_os import SparseIndex, evaluate
from splade_os.errors import IndexStateError
from tests.support.indexes import ids, jsonl, owned_index

TEXT = {"type": "text"}
PROPERTIES = {
    "title": {"type": "keyword", "copy_to": "all", "fields": {"raw": TEXT, "words": TEXT}},
    "body": TEXT | {"copy_to": "all"},
    "all": TEXT | {"fields": {"more": TEXT}},
    "summary": {"type": "alias", "path": "body"},
}
DOCUMENTS = {"1": {"title": "zebra", "body": "cats"}, "2": {"title": "storm", "body": "dogs"}}


@pytest.mark.parametrize(
    ("named", "stored", "searched"),
    [
        (["all"], ["title", "body"], ["all"]),
        (["all.more"], ["title", "body"], ["all.more"]),
        (["title.words^2", "summary"], ["title^2", "body"], ["title.words^2", "body"]),
    ],
)
def test_a_field_of_the_mapping_is_resolved(cli, client, name, toy, encoder, tmp_path, named, stored, searched):
    owned_index(client, name, DOCUMENTS, {"properties": PROPERTIES})
    options = [word for each in named for word in ("--text-field", each)]
    assert cli("backfill", name, "--model", toy, *options, "--json")["written"] == 2
    file = jsonl(tmp_path / "a.jsonl", [{"id": 3, "body": "bread"}])
    assert cli("index", name, file, *options, "--json")["written"] == 1
    cli("index", name, file, *options, "--field", "second", "--model", toy)
    for index in (SparseIndex.open(client, name), SparseIndex.prepare(client, name, encoder, named, field="other")):
        assert index.field.weighted_fields == stored
        assert index.query("x", mode="bm25")["multi_match"]["fields"] == searched
    found = SparseIndex.open(client, name).search_many(["zebra", "dogs", "bread"], 1, mode="hybrid")
    assert list(map(ids, found)) == [["1"], ["2"], ["3"]]


def test_indexes_with_other_text_fields_are_searched_together(cli, client, name, encoder):
    for part, field, word in (("a", "body", "zebra"), ("b", "content", "storm")):
        mappings = {"dynamic": "false", "properties": {field: TEXT}}
        owned_index(client, f"{name}-{part}", {part: {field: word}}, mappings)
        SparseIndex.prepare(client, f"{name}-{part}", encoder, [field]).backfill()
    index = SparseIndex.open(client, f"{name}-*")
    for mode in ("sparse", "bm25", "hybrid"):
        hits = index.search("zebra storm", mode=mode, passages=1, highlight=True)
        assert {hit.id: hit.passages[0].field for hit in hits} == {"a": "body", "b": "content"}
    assert (index.status()[0].current, index.count_missing()) == (2, 0)
    assert (index.explain("storm", "b").text, index.explain("storm", "b").notes) == ("storm", [])
    assert evaluate(index, {"q": "storm"}, {"q": {"b": 1}})["RR@10"].tolist() == [1, 1, 1]
    assert "storm" in cli("search", f"{name}-*", "storm")
    with pytest.raises(IndexStateError, match="run a job on each"):
        index.backfill()
