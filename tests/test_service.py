import pytest
import requests

from splade_os import SparseIndex
from splade_os.cluster.local import is_taken
from tests.support.indexes import eventually, ids, spawn
from tests.support.servers import free_port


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
