import pytest
import requests
from fastapi.testclient import TestClient

from splade_os import SparseIndex
from splade_os.cluster.local import is_taken
from splade_os.service import create_app
from tests.support.indexes import eventually, ids, owned_index, spawn
from tests.support.jobs import PETS, backfilled
from tests.support.servers import free_port


def _nested(levels):
    return '{"bool": {"must": ' * levels + '{"match_all": {}}' + "}}" * levels


@pytest.mark.one_server
def test_the_service(client, url, name, encoder):
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.add([{"id": 1, "text": "cats", "n": 1}, {"id": 2, "text": "cats and dogs", "n": 2}])
    port = free_port()
    base = f"http://127.0.0.1:{port}"

    def post(route, **body):
        return requests.post(f"{base}/{route}", json=body, timeout=30)

    with spawn("serve", name, "--port", port, "--url", url) as service:
        try:
            eventually(lambda: is_taken(port))
            assert requests.get(f"{base}/health", timeout=30).json() == {
                "status": "ok",
                "index": name,
                "field": "splade",
            }
            assert post("vector", text="cats.", query_mode="terms").json() == {"vector": {"cats": 1, ".": 1}}
            only = {"term": {"n": 2}}
            for route in ("query", "request"):
                hits = client.search(index=name, body=post(route, text="cats", filter=only).json())["hits"]["hits"]
                assert [hit["_id"] for hit in hits] == ids(index.search("cats", filter=only)) == ["2"]
            assert post("query", text="").json() == {"query": {"match_none": {}}}
            assert post("vector", text="cats", query_mode="idf").status_code == 400
            assert post("vector", txt="cats").status_code == post("vector", text="x" * 100_001).status_code == 422
            assert post("vector", text="x" * 2**20).status_code == 413
            assert "/query" in requests.get(f"{base}/openapi.json", timeout=30).json()["paths"]
            assert requests.get(f"{base}/docs", timeout=30).ok
        finally:
            service.terminate()


@pytest.fixture
def service(client, name, encoder):
    """Serves the alias `name`."""
    owned_index(client, f"{name}-a", PETS)
    client.indices.put_alias(index=f"{name}-a", name=name)
    backfilled(client, name, encoder)
    return TestClient(create_app(SparseIndex.open(client, name)), raise_server_exceptions=False)


@pytest.mark.one_server
@pytest.mark.parametrize("route", ["query", "request"])
@pytest.mark.parametrize(
    "rest",
    [
        r'"filter": {"term": {"tag": "\ud800"}}',
        r'"filter": {"term": {"\ud800": 1}}',
        '"filter": {"term": {"n": NaN}}',
        '"filter": {"term": {"n": 1e999}}',
        r'"\ud800": 1',
        r'"query_mode": "\ud800"',
        *(f'"filter": {_nested(levels)}' for levels in (150, 300, 30_000)),
    ],
    ids=lambda rest: rest[:30],
)
def test_a_request_that_cannot_be_answered_is_the_callers_fault(service, route, rest):
    answer = service.post(route, content=f'{{"text": "cats", {rest}}}', headers={"content-type": "application/json"})
    assert answer.status_code in (400, 422)
    assert answer.json()["detail"]


@pytest.mark.one_server
def test_health_and_queries_fail_while_the_alias_has_no_vectors(client, name, encoder, service, quick_rereads):
    def statuses():
        return service.get("health").status_code, service.post("query", json={"text": "cats"}).status_code

    assert statuses() == (200, 200)
    owned_index(client, f"{name}-b", PETS)
    client.indices.put_alias(index=f"{name}-b", name=name)
    assert statuses() == (503, 200)
    assert f"{name}-b" in service.get("health").json()["detail"]
    client.indices.delete_alias(index=f"{name}-a", name=name)
    assert statuses() == (503, 503)
    backfilled(client, name, encoder)
    assert statuses() == (200, 200)
