import pytest

from splade_os import SparseIndex, SpladeEncoder
from splade_os.errors import InputError
from tests.support import toys
from tests.support.shared import shared

LONG = "river bank " * 400 + "The Doctor saw a zebra."


@pytest.mark.parametrize("mode", ["expand", "terms", "idf"])
@pytest.mark.parametrize("key", ["short", "long"])
def test_contributions_add_up_to_the_clusters_score(cli, client, name, toy, tmp_path, mode, key):
    (tmp_path / "idf.json").write_text('{"doctor": 2.345, ".": 0.1, "zebra": 7}')
    index = SparseIndex.create(client, name, SpladeEncoder.from_pretrained(toy, idf="idf.json"), ["text"])
    index.add([{"id": "short", "text": "A doctor of zebras."}, {"id": "long", "text": LONG, "_routing": "x"}])
    explained = cli("explain", name, "doctor zebra.", key, "--query-mode", mode, "--json")
    score = {hit.id: hit.score for hit in index.search("doctor zebra.", query_mode=mode)}[key]
    assert explained["score"] == pytest.approx(score, rel=1e-4)
    assert sum(term["contribution"] for term in explained["terms"]) == pytest.approx(score, rel=1e-4)
    assert all(t["contribution"] == t["query_weight"] * t["document_weight"] for t in explained["terms"])
    assert {"doctor", "."} <= {term["token"] for term in explained["terms"] if term["document_literal"]}


def test_expansions_name_the_words_behind_them(cli, client, name):
    index = SparseIndex.create(client, name, SpladeEncoder.from_pretrained(shared("models/splade-tiny")), ["text"])
    index.add([{"id": 1, "text": "The weather was mild that year. " * 37 + "Her Physician came."}])
    (term,) = index.explain("doctor", 1, query_mode="terms").terms
    assert (term.query.literal, term.document.literal, term.document.sources) == (True, False, ["Physician"])
    assert "from Physician" in cli("explain", name, "doctor", 1)


def test_why_a_document_did_not_match(client, name, toy):
    index = SparseIndex.create(client, name, SpladeEncoder.from_pretrained(toy, truncate=True), ["text"])
    index.add([{"id": "cut", "text": LONG}, {"id": "blank", "text": ""}, {"id": "stale", "text": "cats"}])
    client.index(index=name, id="new", body={"text": "zebra"})
    client.update(index=name, id="stale", body={"doc": {"text": "zebra"}}, refresh=True)
    for key, cause in {"cut": "cut off", "blank": "no text", "new": "no vector yet", "stale": "has changed"}.items():
        explanation = index.explain("zebra", key, query_mode="terms")
        assert (explanation.score, explanation.terms) == (0, [])
        assert cause in " ".join(explanation.notes)
    assert "no terms" in index.explain("☃", "cut").notes[0]
    with pytest.raises(InputError, match="no document"):
        index.explain("zebra", "absent")


@pytest.mark.parametrize("pooling", ["max", "sum"])
def test_the_expansion_of_any_text(cli, tmp_path, pooling):
    model = toys.masked_lm()
    embeddings = model.get_input_embeddings().weight.data
    embeddings[toys.VOCABULARY.index("dogs")] = embeddings[toys.VOCABULARY.index("cats")]
    folder = toys.save(tmp_path / "model", model)
    terms = {
        t["token"]: t
        for t in cli("expand", "Zebras and Cats", "--model", folder, "--pooling", pooling, "--json")["terms"]
    }
    assert (terms["dogs"]["literal"], terms["dogs"]["sources"]) == (False, ["Cats"])
    assert (terms["##s"]["label"], terms["##s"]["sources"]) == ("…s", ["Zebras"])
    assert "█" in cli("expand", "cats", "--model", folder)
