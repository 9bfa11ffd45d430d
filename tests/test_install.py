"""The plain install works without torch, and whatever needs an extra names it in one line."""

import configparser
import json
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
import torch

from splade_os import SpladeEncoder, extras
from splade_os.encoding import runtime
from splade_os.errors import MissingExtraError
from tests.support import toys
from tests.support.indexes import jsonl, owned_index
from tests.support.oracles import IDF, routed
from tests.support.shared import ROOT

pytestmark = pytest.mark.slow

HEAVY = ["torch", "transformers", "accelerate"]
# None in sys.modules makes an import fail, and find_spec find nothing.
WITHOUT_TORCH = f"import sys; sys.modules.update(dict.fromkeys({HEAVY}))"
ON_A_GPU_MACHINE = "from splade_os.encoding import runtime; runtime._has_gpu = lambda: True"


def plain(*arguments, status=0, setup="pass"):
    program = f"{WITHOUT_TORCH}; {setup}; from splade_os.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout) if "--json" in arguments else result.stdout + result.stderr


@pytest.fixture
def no_torch(monkeypatch):
    for module in HEAVY:
        monkeypatch.setitem(sys.modules, module, None)


def test_torch_is_only_in_its_extra():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")

    def names(requirements):
        return set(re.findall(r"^[\w.-]+", requirements, re.MULTILINE))

    assert names(setup["options"]["install_requires"]).isdisjoint(HEAVY)
    assert names(setup["options.extras_require"]["torch"]) == set(HEAVY)
    assert names(setup["options.extras_require"]["dev"]) >= set(HEAVY)


@pytest.mark.one_server
def test_the_main_commands_need_no_torch(client, url, name, toy, tmp_path, monkeypatch):
    monkeypatch.setenv("SPLADE_OS_URL", url)
    own_index = f"from splade_os.cli.commands import demo; demo._INDEX = '{name}-demo'"
    assert "of 8 queries" in plain("demo", "--url", url, "--model", toy, setup=own_index)
    owned_index(client, name, {word: {"text": word} for word in ("cats", "dogs", "zebra")})
    assert plain("backfill", name, "--model", toy, "--json")["written"] == 3
    assert plain("search", name, "zebra", "--json")["hits"][0]["id"] == "zebra"
    (tmp_path / "queries.tsv").write_text("q1\tcats\nq2\tdogs\n")
    (tmp_path / "qrels.tsv").write_text("q1\tcats\t1\nq2\tdogs\t1\n")
    assert plain("evaluate", name, "--queries", "queries.tsv", "--qrels", "qrels.tsv", "--json")["sparse"]["RR@10"] == 1


@pytest.mark.parametrize("model_at_root", [False, True])
def test_the_default_models_layouts_need_no_torch(toy, tmp_path, model_at_root):
    folder = tmp_path / "model"
    routed(toy, "log1p_relu").save(str(folder), create_model_card=False)
    if model_at_root:
        shutil.copytree(folder / "document_0_MLMTransformer", folder, dirs_exist_ok=True)
        shutil.rmtree(folder / "document_0_MLMTransformer")
        config = folder / "router_config.json"
        config.write_text(config.read_text().replace("document_0_MLMTransformer", ""))
        (folder / "idf.json").write_text(json.dumps(IDF))

    def weights(*options):
        terms = plain("expand", "cats", "--model", folder, "--json", *options)["terms"]
        return {term["token"]: term["weight"] for term in terms}

    assert weights("--query") == pytest.approx({"cats": IDF["cats"]}, abs=1e-4)
    assert weights()["cats"] > 0


def test_the_demos_fallback_needs_no_torch():
    terms = plain("expand", "physician", "--model", "distilbert/distilbert-base-uncased", "--json")["terms"]
    assert "doctor" in [term["token"] for term in terms]


@pytest.mark.parametrize("need", ["device cuda", "Sum pooling", "pickled", "not a standard BERT", "tokenizer.json"])
def test_what_needs_torch_says_so_in_one_line(toy, tmp_path, need):
    folder = shutil.copytree(toy, tmp_path / "model")
    options = {"device cuda": ["--device", "cuda"], "Sum pooling": ["--pooling", "sum"]}.get(need, [])
    if need == "pickled":
        (folder / "model.safetensors").unlink()
        torch.save(toys.masked_lm().state_dict(), folder / "pytorch_model.bin")
    if need == "not a standard BERT":
        toys.save(folder, toys.masked_lm("electra", embedding_size=64))
    if need == "tokenizer.json":
        (folder / "tokenizer.json").unlink()
    (line,) = plain("expand", "cats", "--model", folder, *options, status=1).splitlines()
    assert re.search(rf"{need}.* needs the torch extra.*pip install .*\[torch\]", line)


@pytest.mark.parametrize(("options", "warnings"), [([], 1), (["--device", "cpu"], 0)])
def test_a_job_says_once_that_it_leaves_the_gpu_unused(toy, tmp_path, options, warnings):
    source = jsonl(tmp_path / "in.jsonl", [{"id": number, "text": "river bank " * 50} for number in range(800)])
    arguments = ["encode", source, "-o", "out.jsonl", "--model", toy, "--threads", 1, *options]
    assert len(re.findall(r"has a GPU.*\[torch\]", plain(*arguments, setup=ON_A_GPU_MACHINE))) == warnings


def test_only_a_large_python_job_mentions_the_gpu(toy, no_torch, monkeypatch, caplog):
    monkeypatch.setattr(runtime, "_has_gpu", lambda: True)
    runtime._warn_of_unused_gpu.cache_clear()
    encoder = SpladeEncoder.from_pretrained(toy, threads=1)
    encoder.encode_documents(["cats"])
    assert "has a GPU" not in caplog.text
    encoder.encode_documents(["river bank " * 50] * 800)
    assert "has a GPU" in caplog.text


def test_a_command_that_loaded_torchs_compiler_ends_quietly(toy):
    pytest.importorskip("triton")
    program = "import triton; from splade_os.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "expand", "cats", "--model", toy], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_a_mac_without_torch_uses_the_cpu(no_torch, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert runtime.every_device() == ["cpu"]


GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.mark.parametrize(
    ("origin", "arguments"),
    [
        (None, "'.[torch]'"),
        ({"url": "file:///absent/splade_os.whl", "archive_info": {}}, "'.[torch]'"),
        ({"url": "file:///", "dir_info": {"editable": True}}, "-e '/[torch]'"),
        ({"url": "https://me:secret@git.test/s.git", **GIT}, "'splade-os[torch] @ git+https://git.test/s.git@abc'"),
        ({"url": "ssh://git@git.test/s.git", **GIT}, "'splade-os[torch] @ git+ssh://git@git.test/s.git@abc'"),
        ({"url": "https://secret@files.test/s.whl?token=secret"}, "'splade-os[torch] @ https://files.test/s.whl'"),
    ],
)
def test_the_command_follows_the_origin_and_hides_credentials(no_torch, tmp_path, monkeypatch, origin, arguments):
    if origin:
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(metadata, "distributions", lambda name: [metadata.PathDistribution(tmp_path)])
    with pytest.raises(MissingExtraError) as raised:
        extras.require_extra("torch", "Training")
    assert str(raised.value).endswith(f"pip install {arguments}")
