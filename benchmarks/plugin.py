"""Search against the real neural-search plugin, on one index that both can read. It needs Maven.

python -m benchmarks.plugin [--version V] [--documents N]

The index stays in a local node's data folder, so a second run does not build it again.
"""

import click
from opensearchpy import RequestError, helpers

from benchmarks import million
from benchmarks.common import TINY, hardware, marco_queries, table
from benchmarks.search import (
    INGESTED,
    SETTINGS,
    TIMED,
    TUNED_ON,
    built_index,
    cell,
    overlap,
    query_vectors,
    race,
    ratio,
    settled_size,
    tiny_encoder,
)
from splade_os import SparseIndex, connect
from splade_os.vectors import escape
from tests.support.distributions.opensearch import PluginNode

PORT = 9281
# Each at the plugin's defaults.
PIPELINES = {
    "two-phase": {"request_processors": [{"neural_sparse_two_phase_processor": {"enabled": True}}]},
    "hybrid": {"phase_results_processors": [{"normalization-processor": {}}]},
}


class NeuralNode(PluginNode):
    heap = "4g"
    plugins = (*PluginNode.plugins, "opensearch-job-scheduler", "opensearch-ml-plugin", "neural-search")


def neural_sparse(vector):
    return {"neural_sparse": {"splade": {"query_tokens": vector}}} if vector else {"match_none": {}}


def plugin_scores(client, name, query, pipeline="_none"):
    body = {"query": query, "size": 10, "_source": ["text"], "track_total_hits": False}
    return [hit["_score"] for hit in client.search(index=name, body=body, search_pipeline=pipeline)["hits"]["hits"]]


def fill(client, name, vector_mapping, count, keyed=escape, **settings):
    """An index as the plugin's ingest processor would leave it: the text and the vector, and nothing else."""
    properties = {"text": {"type": "text", "analyzer": "english"}, "splade": vector_mapping}
    client.indices.create(index=name, body={"settings": SETTINGS | settings, "mappings": {"properties": properties}})
    documents = ({"_id": d["id"], "text": d["text"], "splade": keyed(d["vector"])} for d in million.documents(count))
    helpers.bulk(client, documents, index=name)


def approximate(client, encoder, count):
    """A search of the plugin's SEISMIC index, which is keyed by token id. None before OpenSearch 3.3."""
    numbers = {token: str(number) for number, token in enumerate(encoder.document_model.tokenizer.tokens)}

    def keyed(vector):
        return {numbers[token]: weight for token, weight in vector.items()}

    name = f"seismic-{count}"
    mapping = {"type": "sparse_vector", "method": {"name": "seismic", "parameters": {"approximate_threshold": count}}}
    try:
        if not client.indices.exists(index=name):
            fill(client, name, mapping, count, keyed, sparse=True)
            client.indices.forcemerge(index=name, max_num_segments=1, request_timeout=7200)
    except RequestError as error:
        print(f"This server has no approximate sparse_vector index: {error}")
        return None
    print(f"SEISMIC: {settled_size(client, name):,.0f} MiB")

    def search(vector):
        body = {"query": neural_sparse(keyed(vector)), "_source": ["text"], "track_total_hits": False}
        return [hit["_id"] for hit in client.search(index=name, body=body)["hits"]["hits"]]

    return search


def compare_sparse(client, index, kinds, seismic):
    contenders = {
        "`neural_sparse`": lambda vector: plugin_scores(client, index.name, neural_sparse(escape(vector))),
        "two-phase": lambda vector: plugin_scores(client, index.name, neural_sparse(escape(vector)), "two-phase"),
        "exact": lambda vector: [hit.score for hit in index.search(vector, exact=True)],
        "tuned": lambda vector: [hit.score for hit in index.search(vector)],
    } | ({"SEISMIC": seismic} if seismic else {})
    rows = []
    for kind, vectors in kinds.items():
        print(kind, index.tune(vectors[TUNED_ON]).verdict, flush=True)
        times, results = race(contenders, vectors)
        if seismic:
            # Its scores are quantised, so its hits are scored exactly before they are compared.
            results["SEISMIC"] = [
                [hit.score for hit in index.search(vector, filter={"ids": {"values": found}})]
                for vector, found in zip(vectors[TIMED], results["SEISMIC"], strict=True)
            ]
        cells = [
            f"{cell(times[each])} ({overlap(results[each], results['`neural_sparse`']):.3f})" for each in contenders
        ]
        rows.append([kind, *cells, ratio(times, "`neural_sparse`", "tuned"), ratio(times, "two-phase", "tuned")])
    header = ["queries", *contenders, "tuned vs `neural_sparse`", "tuned vs two-phase"]
    table("k = 10, ms as mean / p99 (overlap@10), query encoding excluded", header, rows)


def compare_hybrid(client, index):
    def theirs(text, mode):
        sides = [neural_sparse(escape(index.vector(text, query_mode=mode))), {"match": {"text": text}}]
        return plugin_scores(client, index.name, {"hybrid": {"queries": sides}}, "hybrid")

    rows = []
    for mode in ("expand", "idf"):
        contenders = {
            "plugin": lambda text, mode=mode: theirs(text, mode),
            "ours": lambda text, mode=mode: index.search(text, mode="hybrid", query_mode=mode),
        }
        times, _ = race(contenders, marco_queries())
        rows.append([mode, *map(cell, times.values()), ratio(times, "plugin", "ours")])
    table(
        f"Hybrid, ms as mean / p99, with {TINY.name} encoding the query for both",
        ["", "`hybrid` query", "ours", ""],
        rows,
    )


def compare_sizes(client, encoder):
    fill(client, "theirs", {"type": "rank_features"}, INGESTED)
    SparseIndex.create(client, "ours", encoder, ["text"], settings=SETTINGS).add(million.documents(INGESTED))
    client.indices.forcemerge(index="theirs,ours", max_num_segments=1)
    table(
        f"{INGESTED:,} documents, MiB",
        ["the plugin's", "ours"],
        [[f"{settled_size(client, each):.1f}" for each in ("theirs", "ours")]],
    )
    client.indices.delete(index="theirs,ours")


@click.command()
@click.option("--version", default="2.19.1")
@click.option("--documents", default=1_000_000)
def main(version, documents):
    print(f"OpenSearch {version} with neural-search, {hardware()}")
    encoder, node = tiny_encoder(), NeuralNode(PORT, version, cheap=False)
    node.start()
    try:
        client = connect(node.url, timeout=600)
        for name, pipeline in PIPELINES.items():
            client.transport.perform_request("PUT", f"/_search/pipeline/{name}", body=pipeline)
        index = built_index(client, encoder, documents)
        compare_sparse(client, index, query_vectors(encoder), approximate(client, encoder, documents))
        compare_hybrid(client, index)
        compare_sizes(client, encoder)
    finally:
        node.stop()


if __name__ == "__main__":
    main()
