"""The JavaScript and Java examples find what Python finds."""

import json
import os
import shutil
import subprocess

import pytest

from splade_os import SparseIndex
from splade_os.cluster.local import is_taken
from tests.support.indexes import eventually, ids, owned_index, spawn
from tests.support.jobs import corpus, records
from tests.support.proxy import proxy
from tests.support.servers import free_port
from tests.support.shared import ROOT

pytestmark = pytest.mark.one_server

PROGRAMS = {"node": "search.mjs", "java": "Search.java"}
OPTIONS = {
    "mode": "hybrid",
    "filter": {"range": {"year": {"gte": 2020}}},
    "aggs": {"topics": {"terms": {"field": "topic"}}},
}
AWKWARD = 'heart\t"attack", "mode": "bm25" \\ \\u0041\n\x01 %s crème 心 🫀 doctor\\'


@pytest.fixture(params=PROGRAMS)
def run(request):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    command = [request.param, ROOT / "examples/clients" / PROGRAMS[request.param]]
    # Java decodes its arguments by the locale.
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    return lambda *arguments: subprocess.run(
        [*command, *arguments], capture_output=True, encoding="utf-8", env=environment, timeout=60
    )


@pytest.fixture
def index(client, name, encoder):
    owned_index(client, name, {}, {"properties": {"topic": {"type": "keyword"}}})
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add(each | {"year": 2017 + each["n"] % 7, "topic": f"thème {each['n'] % 3}"} for each in records(corpus(300)))
    index.add([{"id": "awkward", "text": AWKWARD, "year": 2024, "topic": "other"}])
    return index


@pytest.fixture
def service(index, url):
    port = free_port()
    with spawn("serve", index.name, "--port", port, "--url", url) as process:
        try:
            eventually(lambda: is_taken(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def test_a_client_finds_what_python_finds(run, index, service, url):
    received = []

    def record(request):
        received.append(json.loads(request.body))
        return request.forward()

    for text in ("heart attack", AWKWARD):
        with proxy(service, record) as address:
            done = run(address, url, index.name, text)
        assert done.returncode == 0, done.stderr
        assert received.pop() == {"text": text, **OPTIONS}
        printed, expected = json.loads(done.stdout), index.search(text, **OPTIONS)
        assert [hit["_id"] for hit in printed["hits"]["hits"]] == ids(expected) != []
        assert [hit["_source"] for hit in printed["hits"]["hits"]] == [hit.source for hit in expected]
        assert printed["hits"]["total"] == {"value": expected.total, "relation": "eq"}
        assert printed["aggregations"] == expected.aggregations

    refused_by_the_service = run(service, url, index.name, "x" * 100_001)
    refused_by_the_cluster = run(service, url, f"{index.name}-missing", "heart attack")
    for done, cause in ((refused_by_the_service, "/request answered 422"), (refused_by_the_cluster, "answered 404")):
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr
