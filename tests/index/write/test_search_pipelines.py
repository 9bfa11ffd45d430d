"""An index's default search pipeline applies to its users' searches, and to nothing that a job counts or scans."""

import pytest

from splade_os import SparseIndex, connect
from splade_os.cluster.cluster import Cluster
from tests.support.indexes import owned_index, sources
from tests.support.jobs import PETS, backfilled, corpus
from tests.support.proxy import error, proxy

PIPELINES = {
    "filter": {"request_processors": [{"filter_query": {"query": {"range": {"n": {"lt": 5}}}}}]},
    "truncate": {"response_processors": [{"truncate_hits": {"target_size": 5}}]},
}


@pytest.mark.parametrize("kind", PIPELINES)
def test_jobs_see_every_document(cli, client, name, encoder, quick_rereads, kind):
    if Cluster(client).server.product != "OpenSearch":
        pytest.skip("only OpenSearch has search pipelines")
    owned_index(client, name, documents := corpus(200))
    client.transport.perform_request("PUT", f"/_search/pipeline/{name}", body=PIPELINES[kind])
    client.indices.put_settings(index=name, body={"search.default_pipeline": name})
    index = SparseIndex.create(client, name, encoder, ["text"])
    assert index.backfill(ids=map(str, range(100))).written == 100
    assert (index.status()[0].missing, index.count_missing()) == (100, 100)
    assert "100 documents" in cli("switch", name, "splade", status=1)
    assert index.backfill().written == 100
    assert cli("inspect", name, "--json")["with_vector"] == 200
    query = " ".join(source["text"] for source in documents.values())[:300]
    assert len(index.search(query, 50)) == 5
    assert list(map(len, index.search_many([query] * 2, 50))) == [5, 5]
    assert index.remove().written == 200
    client.indices.put_settings(index=name, body={"search.default_pipeline": None})
    assert sources(client, name) == documents


@pytest.mark.one_server
def test_a_server_without_search_pipelines(client, url, name, encoder):
    refusal = error(400, "illegal_argument_exception", "request contains unrecognized parameter: [search_pipeline]")
    owned_index(client, name, PETS)
    with proxy(url, lambda request: refusal if "search_pipeline" in request.path else request.forward()) as address:
        assert backfilled(connect(address), name, encoder)[1].written == 3
