import json
import os
import uuid
from contextlib import ExitStack

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ["LANGSMITH_TRACING"] = "false"

import pytest
from click.testing import CliRunner
from hypothesis import settings

from splade_os import SpladeEncoder, connect
from splade_os.cli import main
from tests.support import servers, toys

pytest_plugins = ["tests.support.manual"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def start_server():
    urls = {}
    with ExitStack() as stack:
        yield lambda name: urls.get(name) or urls.setdefault(name, stack.enter_context(servers.server(name)))


def pytest_generate_tests(metafunc):
    if "url" in metafunc.fixturenames:
        once = metafunc.definition.get_closest_marker("one_server")
        metafunc.parametrize("url", servers.matrix()[: 1 if once else None], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"start_server", "assembled"} & set(item.fixturenames):
            item.add_marker("server")
        if "url" in item.fixturenames:
            item.add_marker("each_server")
        if "assembled" in item.fixturenames:
            item.add_marker("assembled")


@pytest.fixture
def url(request, start_server, monkeypatch):
    address = start_server(request.param)
    modules = servers.modules(address)
    for marker in request.node.iter_markers("needs"):
        if lacking := set(marker.args) - modules:
            pytest.skip(f"this server has no {', '.join(sorted(lacking))}")
    if "ingest-common" not in modules:
        # No pipeline can keep the version there, so every job runs as its user would have to run it.
        monkeypatch.setenv("SPLADE_OS_VERSIONING", "internal")
        monkeypatch.setattr("splade_os.index.write.context.VersionGuard", lambda *_: None)
    return address


@pytest.fixture
def client(url):
    return connect(url)


@pytest.fixture
def name(client):
    """A fresh index name. Every index whose name starts with it is deleted afterwards."""
    prefix = f"test-{uuid.uuid4().hex[:12]}"
    yield prefix
    for index in client.indices.get(index=f"{prefix}*", expand_wildcards="open,closed"):
        client.indices.delete(index=index)


def prepared(folder):
    """Now, and not in the middle of the run, so that every encoder of a model gives the same vectors."""
    SpladeEncoder.from_pretrained(folder).prepare()
    return folder


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return prepared(toys.save(tmp_path_factory.mktemp("toy")))


@pytest.fixture(scope="session")
def other_toy(tmp_path_factory):
    return prepared(toys.save(tmp_path_factory.mktemp("other"), toys.masked_lm(seed=1)))


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    return toys.save(tmp_path_factory.mktemp("teacher"), toys.cross_encoder())


@pytest.fixture(scope="session")
def generator(tmp_path_factory):
    return toys.save(tmp_path_factory.mktemp("generator"), toys.generator())


@pytest.fixture(scope="session")
def encoder(toy):
    return SpladeEncoder.from_pretrained(toy)


@pytest.fixture
def encoded(monkeypatch):
    """Every document text that reaches a model."""
    texts, original = [], SpladeEncoder._encode_chunk

    def spy(self, chunk, alone):
        texts.extend(filter(None, chunk))
        return original(self, chunk, alone)

    monkeypatch.setattr(SpladeEncoder, "_encode_chunk", spy)
    return texts


@pytest.fixture
def quick_rereads(monkeypatch):
    """Searchers and jobs notice a change of the mappings at once."""
    monkeypatch.setattr("splade_os.index.mapping.snapshot.REREAD_SECONDS", 0)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("splade_os.cluster.bulk.writer._BATCH_DOCUMENTS", 25)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(request, monkeypatch):
    """Runs a command, fails on any traceback, and parses the output of --json."""
    if "url" in request.fixturenames:
        monkeypatch.setenv("SPLADE_OS_URL", request.getfixturevalue("url"))

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if {"--json", "--print-query"} & set(arguments) else result.output

    return run
