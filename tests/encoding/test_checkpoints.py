"""Every checkpoint layout and architecture, against sentence-transformers."""

import json
import os
import shutil

import pytest
import torch
import transformers
from sentence_transformers import SparseEncoder
from sentence_transformers.sparse_encoder.modules import MLMTransformer, Router, SpladePooling

from splade_os import SpladeEncoder
from splade_os.errors import ModelError, ModelUnavailableError
from tests.support import toys
from tests.support.indexes import spawn
from tests.support.oracles import IDF, TEXTS, assert_agrees, assert_close, oracle_maps, routed, symmetric
from tests.support.servers import free_port
from tests.support.shared import shared


def test_plain_masked_lm_with_pickled_weights_and_vocab_txt(toy, tmp_path):
    shutil.copy(toy / "config.json", tmp_path)
    torch.save(toys.masked_lm().state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "vocab.txt").write_text("\n".join(toys.VOCABULARY))
    assert assert_agrees(tmp_path, symmetric(toy)).config.query_mode == "expand"
    assert not SpladeEncoder.from_pretrained(tmp_path).config.differences(SpladeEncoder.from_pretrained(toy).config)


@pytest.mark.parametrize("pooling", ["max", "sum"])
@pytest.mark.parametrize("activation", ["relu", "log1p_relu"])
def test_symmetric(toy, tmp_path, pooling, activation):
    oracle = symmetric(toy, pooling, activation)
    oracle.save(str(tmp_path), create_model_card=False)
    assert_agrees(tmp_path, oracle)


@pytest.mark.parametrize("activation", ["relu", "log1p_relu"])
@pytest.mark.parametrize("layout", ["router", "old_names", "model_at_root"])
def test_routers(toy, tmp_path, activation, layout):
    oracle = routed(toy, activation)
    oracle.save(str(tmp_path), create_model_card=False)
    config = tmp_path / "router_config.json"
    if layout == "old_names":
        (tmp_path / "query_0_SparseStaticEmbedding").rename(tmp_path / "query_0_IDF")
        config.write_text(config.read_text().replace("SparseStaticEmbedding", "IDF"))
    if layout == "model_at_root":
        shutil.copytree(tmp_path / "document_0_MLMTransformer", tmp_path, dirs_exist_ok=True)
        shutil.rmtree(tmp_path / "document_0_MLMTransformer")
        config.write_text(config.read_text().replace("document_0_MLMTransformer", ""))
        (tmp_path / "idf.json").write_text(json.dumps(IDF))
    assert assert_agrees(tmp_path, oracle).config.query_mode == "idf"


@pytest.mark.parametrize(("name", "activation"), [("encoding-doc-v2", "relu"), ("encoding-doc-v3", "log1p_relu")])
def test_early_opensearch_layout(toy, tmp_path, name, activation):
    shutil.copytree(toy, tmp_path / name)
    (tmp_path / name / "idf.json").write_text(json.dumps(IDF))
    assert_agrees(tmp_path / name, routed(toy, activation))


def test_two_checkpoints(toy, other_toy, tmp_path):
    router = Router.for_query_document(
        query_modules=[MLMTransformer(str(other_toy)), SpladePooling()],
        document_modules=[MLMTransformer(str(toy)), SpladePooling()],
    )
    oracle = SparseEncoder(modules=[router], device="cpu")
    assert_agrees(toy, oracle, query_model=other_toy)
    oracle.save(str(tmp_path), create_model_card=False)
    assert_agrees(tmp_path, oracle)


def test_two_checkpoints_must_share_a_vocabulary(toy, tmp_path):
    shuffled = transformers.BertTokenizer(vocab={t: i for i, t in enumerate(toys.SPECIAL + toys.VOCABULARY[:4:-1])})
    with pytest.raises(ModelError, match="share a vocabulary"):
        SpladeEncoder.from_pretrained(toy, query_model=toys.save(tmp_path, tokenizer=shuffled))


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("distilbert", {}),
        ("bert", {"hidden_act": "relu"}),
        ("bert", {"tie_word_embeddings": False}),
        ("bert", {"vocab_size": len(toys.VOCABULARY) + 7}),
        ("electra", {"embedding_size": 64}),
        ("modernbert", {"pad_token_id": 0, "cls_token_id": 2, "sep_token_id": 3, "bos_token_id": 2, "eos_token_id": 3}),
        ("mobilebert", {"embedding_size": 32, "intra_bottleneck_size": 32}),
    ],
)
def test_architectures(tmp_path, model_type, settings):
    model = toys.masked_lm(model_type, **settings)
    model.get_output_embeddings().bias.data += 5
    toys.save(tmp_path, model)
    oracle = symmetric(tmp_path)
    expected = oracle_maps(oracle, oracle.encode(TEXTS, batch_size=1).to_dense()[:, : len(toys.VOCABULARY)])
    assert_close(SpladeEncoder.from_pretrained(tmp_path, exact=True).encode_documents(TEXTS), expected)


@pytest.mark.parametrize(
    ("model_type", "vocabulary"),
    [
        ("roberta", "FacebookAI/roberta-base"),
        ("xlm-roberta", "FacebookAI/xlm-roberta-base"),
        ("bert", "google-bert/bert-base-multilingual-cased"),
    ],
)
@pytest.mark.slow
def test_real_vocabularies(tmp_path, model_type, vocabulary):
    tokenizer = transformers.AutoTokenizer.from_pretrained(vocabulary)
    settings = {"vocab_size": len(tokenizer), "max_position_embeddings": 514, "pad_token_id": tokenizer.pad_token_id}
    toys.save(tmp_path, toys.masked_lm(model_type, **settings), tokenizer)
    assert_agrees(tmp_path, symmetric(tmp_path), ["Größere Katzen...", "東京の天気", "Привет, мир. U.S.A."])


def test_a_trained_model():
    tiny = shared("models/splade-tiny")
    assert_agrees(tiny, symmetric(tiny), ["What causes a heart attack?", "Tuvalu first competed in 1978. " * 20])


@pytest.mark.slow
def test_a_hub_model_is_pinned_and_then_needs_no_network(monkeypatch):
    name = "distilbert/distilbert-base-uncased"
    encoder = assert_agrees(name, symmetric(name), ["The doctor is in."])
    assert len(encoder.config.model.revision) == 40
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    assert SpladeEncoder.from_config(encoder.config).encode_queries(["doctor"], "terms") == [{"doctor": 1}]


@pytest.mark.parametrize("kind", [transformers.BertModel, transformers.BertForSequenceClassification])
def test_a_checkpoint_without_a_head_is_refused(tmp_path, kind):
    toys.save(tmp_path, kind(toys.masked_lm().config))
    with pytest.raises(ModelError, match="no trained masked-LM head"):
        SpladeEncoder.from_pretrained(tmp_path)


def test_remote_code_does_not_run_unless_asked_for(toy, tmp_path):
    folder = shutil.copytree(toy, tmp_path / "custom")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "own.Config", "AutoModelForMaskedLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ModelError, match="--trust-remote-code"):
        SpladeEncoder.from_pretrained(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("content", [None, b"{ cut short"])
def test_a_damaged_checkpoint_is_a_clear_error(toy, tmp_path, file, content):
    path = shutil.copytree(toy, tmp_path / "copy") / file
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(ModelError, match="copy"):
        SpladeEncoder.from_pretrained(path.parent)


def test_a_missing_folder_is_not_looked_for_on_the_hub():
    with pytest.raises(ModelUnavailableError, match="no model folder"):
        SpladeEncoder.from_pretrained("./nowhere")


@pytest.mark.slow
def test_a_cached_model_needs_no_network(tmp_path):
    model = "distilbert/distilbert-base-uncased"
    expected = SpladeEncoder.from_pretrained(model, exact=True).encode_documents(["cats"])[0]
    offline = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    job = spawn("expand", "cats", "--model", model, "--json", env=offline)
    output, errors = job.communicate(timeout=60)
    assert job.returncode == 0, errors
    heaviest = json.loads(output)["terms"][0]
    assert heaviest["weight"] == pytest.approx(expected[heaviest["token"]], abs=0.05)


def test_a_gte_model_with_code_of_its_own_is_refused(tmp_path):
    config = json.loads((toys.save(tmp_path) / "config.json").read_text())
    remote = {"model_type": "new", "auto_map": {"AutoModelForMaskedLM": "modeling.NewForMaskedLM"}}
    (tmp_path / "config.json").write_text(json.dumps(config | remote))
    for trusted in (False, True):
        with pytest.raises(ModelError, match="GTE model"):
            SpladeEncoder.from_pretrained(tmp_path, trust_remote_code=trusted)
