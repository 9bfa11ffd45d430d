import itertools
import shutil

import pytest

from splade_os import SpladeEncoder
from splade_os.errors import InputError, ModelError
from tests.support.indexes import jsonl, read_jsonl


def test_terms_queries_count_each_token_once(encoder):
    assert encoder.encode_queries(["Cats cats dogs"], "terms") == [{"cats": 1, "dogs": 1}]


def test_idf_queries_need_a_table(encoder, toy, tmp_path):
    with pytest.raises(ModelError, match="--idf"):
        encoder.encode_queries(["cats"], "idf")
    (tmp_path / "idf.json").write_text('{"cats": 2.5}')
    assert SpladeEncoder.from_pretrained(toy, idf="idf.json").encode_queries(["cats dogs cats"]) == [{"cats": 2.5}]


def test_text_outside_the_vocabulary_matches_nothing_and_is_reported(toy, caplog):
    encoder = SpladeEncoder.from_pretrained(toy)
    assert encoder.encode_documents(["ไทย ☃", "", " "]) == [{}, {}, {}]
    assert "outside the model's vocabulary" in caplog.text
    assert "[UNK]" not in encoder.encode_documents(["cats ☃"])[0]
    assert encoder.encode_queries(["☃"]) == encoder.encode_queries(["☃"], "terms") == [{}]


def test_special_tokens_and_lone_surrogates_in_a_text_are_text(encoder):
    (vector,) = encoder.encode_queries(["[SEP] cats \ud800"], "terms")
    assert {"[", "]", "s", "cats"} <= vector.keys()


@pytest.mark.parametrize("position", [0, 253, 254, 255, 475, 476, 3000])
def test_no_position_of_a_long_document_is_dropped(encoder, position):
    for tail in (0, 300):
        assert "zebra" in encoder.encode_documents(["river " * position + "zebra" + " river" * tail])[0]


def test_truncation_keeps_the_first_window(toy):
    encoder = SpladeEncoder.from_pretrained(toy, max_length=12, truncate=True, exact=True)
    assert encoder.encode_documents(["cats " * 10 + "zebra"]) == encoder.encode_documents(["cats " * 10])


def test_pruning_applies_to_documents_only(toy):
    encoder = SpladeEncoder.from_pretrained(toy, prune="top_k:2")
    assert len(encoder.encode_documents(["cats dogs river bank"])[0]) == 2
    assert len(encoder.encode_queries(["cats dogs river bank"])[0]) >= 4


def test_an_endless_stream_is_read_lazily(encoder):
    stream = encoder.stream_documents(itertools.count(), lambda _: "cats")
    assert [number for number, _ in itertools.islice(stream, 3)] == [0, 1, 2]


@pytest.mark.parametrize("texts", ["one string", [None], ["x" * 100_001]])
def test_bad_queries(encoder, texts):
    with pytest.raises(InputError):
        encoder.encode_queries(texts)


def test_a_window_longer_than_the_model_is_refused(toy):
    with pytest.raises(InputError, match="512"):
        SpladeEncoder.from_pretrained(toy, max_length=513)


def test_a_folder_whose_weights_were_replaced_is_noticed(toy, other_toy, tmp_path):
    config = SpladeEncoder.from_pretrained(shutil.copytree(toy, tmp_path / "model")).config
    shutil.copy(other_toy / "model.safetensors", tmp_path / "model")
    with pytest.raises(ModelError, match="different model"):
        SpladeEncoder.from_config(config).encode_queries(["cats"])


def test_the_encode_command(cli, toy, encoder, tmp_path):
    source = jsonl(tmp_path / "in.jsonl", [{"_id": "007", "title": "cats", "text": "dogs", "year": 1}])
    cli("encode", source, "-o", "out.jsonl", "--model", toy)
    (line,) = read_jsonl(tmp_path / "out.jsonl")
    assert (line["id"], line["year"], line["vector"]) == ("007", 1, encoder.encode_documents(["cats dogs"])[0])
    arguments = ["encode", "-", "-o", "-", "--queries", "--query-mode", "terms", "--model", toy]
    assert '"vector":{"cats":1.0}' in cli(*arguments, stdin='{"id": 1, "text": "cats"}')
    assert "replace an input" in cli("encode", source, "-o", source, "--model", toy, status=2)


def test_unknown_keywords_are_refused(toy, encoder):
    with pytest.raises(TypeError, match=r"from_pretrained.*'devise'"):
        SpladeEncoder.from_pretrained(toy, devise="cpu")
    with pytest.raises(TypeError, match=r"from_config.*'prune'"):
        SpladeEncoder.from_config(encoder.config, prune="top_k:1")
