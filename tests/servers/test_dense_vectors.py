"""A backfill leaves the owner's dense vectors, and the results of their k-NN searches, as they were."""

import math
import random
from contextlib import contextmanager

import pytest

from splade_os import SparseIndex, connect
from splade_os.errors import IndexStateError
from tests.support.indexes import own_fields, owned_index
from tests.support.jobs import backfilled
from tests.support.proxy import proxy

SIZE, COUNT = 64, 40
OPENSEARCH = ["2.19.1-full", "3.5.0-knn"]
ELASTICSEARCH = ["elasticsearch:8.19.0-bare", "elasticsearch:9.2.0-bare"]
# The plugin's zip has no native library, which only the building of a faiss graph needs.
KNN_SETTINGS = {"knn": True, "knn.advanced.approximate_threshold": -1}


def floats(rng):
    return [rng.uniform(-1, 1) for _ in range(SIZE)]


def unit(rng):
    vector = floats(rng)
    return [each / math.hypot(*vector) for each in vector]


def small_integers(rng, size=SIZE):
    return [rng.randint(-100, 100) for _ in range(size)]


def bits(rng):
    return small_integers(rng, SIZE // 8)


def knn(engine, space, **rest):
    return {
        "type": "knn_vector",
        "dimension": SIZE,
        "method": {"name": "hnsw", "engine": engine, "space_type": space},
    } | rest


def dense(**rest):
    return {"type": "dense_vector", "dims": SIZE} | rest


def fill(client, name, definition, make, layout="top", **settings):
    """Returns the field's path. Some documents and chunks have no vector."""
    rng, field = random.Random(0), "myVector" if layout == "mixed case" else "vector"
    shapes = {
        "object": lambda: {"chunks": {field: make(rng)}},
        "nested": lambda: {"chunks": [{field: make(rng), "n": 1}, {"n": 2}, {field: make(rng)}][: rng.randint(1, 3)]},
    }
    shape = shapes.get(layout, lambda: {field: make(rng)})
    properties = (
        {"chunks": {"type": layout, "properties": {field: definition}}} if layout in shapes else {field: definition}
    )
    documents = {str(n): {"text": "cats"} | (shape() if n % 7 else {}) for n in range(COUNT)}
    owned_index(client, name, documents, {"properties": properties}, **settings)
    return f"chunks.{field}" if layout in shapes else field


def read_back(client, name, query, layout, **params):
    """From a merged segment that was opened afresh, so that nothing comes from the translog."""
    client.indices.forcemerge(index=name, max_num_segments=1)
    client.indices.close(index=name)
    client.indices.open(index=name)
    documents = client.mget(index=name, body={"ids": list(range(COUNT))}, params=params)["docs"]
    query = {"nested": {"path": "chunks", "query": query}} if layout == "nested" else query
    hits = client.search(index=name, body={"query": query, "size": COUNT, "_source": False})["hits"]["hits"]
    assert len(hits) > COUNT / 2
    return [own_fields(each["_source"]) for each in documents], {hit["_id"]: hit["_score"] for hit in hits}


KNN_CASES = {
    **{f"lucene {space}": (knn("lucene", space), floats, "top") for space in ("l2", "cosinesimil", "innerproduct")},
    **{f"faiss {space}": (knn("faiss", space), floats, "top") for space in ("l2", "innerproduct")},
    **{layout: (knn("lucene", "l2"), floats, layout) for layout in ("object", "nested", "mixed case")},
    "faiss nested": (knn("faiss", "l2"), floats, "nested"),
    "bytes": (knn("lucene", "l2", data_type="byte"), small_integers, "top"),
    "bits": (knn("faiss", "hamming", data_type="binary"), bits, "top"),
    "4x": ({"type": "knn_vector", "dimension": SIZE, "compression_level": "4x"}, floats, "top"),
}


@pytest.mark.parametrize(
    ("server", "case"),
    [(OPENSEARCH[0], "lucene l2"), *((OPENSEARCH[1], case) for case in KNN_CASES)],
    indirect=["server"],
)
def test_knn_vectors_survive(client, name, encoder, case):
    definition, make, layout = KNN_CASES[case]
    path, probe = fill(client, name, definition, make, layout, **KNN_SETTINGS), make(random.Random(1))
    query = {"knn": {path: {"vector": probe, "k": 2 * COUNT}}}
    # faiss has no graph here, and quantised scores change with any merge. So these are scored exactly.
    if "faiss" in str(definition) or "compression_level" in definition:
        params = {
            "field": path,
            "query_value": probe,
            "space_type": definition.get("method", {}).get("space_type", "l2"),
        }
        script = {"source": "knn_score", "lang": "knn", "params": params}
        query = {"script_score": {"query": {"exists": {"field": path}}, "script": script}}
    before = read_back(client, name, query, layout)
    index, report = backfilled(client, name, encoder)
    assert (report.written, len(index.search("cats", COUNT))) == (COUNT, COUNT)
    assert read_back(client, name, query, layout) == before


@pytest.mark.parametrize("server", OPENSEARCH[1:], indirect=True)
@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ({"properties": {"v": knn("faiss", "cosinesimil")}}, "scaled to length 1"),
        ({"properties": {"v": {"type": "knn_vector", "dimension": SIZE, "space_type": "cosinesimil"}}}, "scaled"),
        ({"properties": {"v": {"type": "knn_vector", "dimension": SIZE, "mode": "on_disk"}}}, "quantised"),
        ({"dynamic_templates": [{"vectors": {"match": "v", "mapping": knn("lucene", "l2")}}]}, "dynamic template"),
    ],
)
def test_other_knn_vectors_are_refused(client, name, encoder, mapping, cause):
    owned_index(client, name, {"1": {"text": "cats"}}, mapping, **KNN_SETTINGS)
    before = client.indices.get(index=name)
    with pytest.raises(IndexStateError, match=cause):
        backfilled(client, name, encoder)
    assert client.indices.get(index=name) == before


@contextmanager
def posing_as_complete(server):
    """These servers lack the module with `rank_features`, so our field is stored as `flattened`."""

    def intercept(request):
        request.body = request.body.replace(b'"rank_features"', b'"flattened"')
        status, body = request.forward()
        if request.path == "/":
            return 200, b'{"version": {"number": "9.2.0", "build_flavor": "default"}}'
        return status, body.replace(b'"flattened"', b'"rank_features"')

    with proxy(server.url, intercept) as address:
        yield connect(address)


DENSE_CASES = {
    **{kind: (dense(similarity=kind), floats, "top") for kind in ("l2_norm", "max_inner_product")},
    **{f"{kind}, length 1": (dense(similarity=kind), unit, "top") for kind in ("cosine", "dot_product")},
    **{layout: (dense(), unit, layout) for layout in ("object", "nested")},
    "int8": (dense(index_options={"type": "int8_hnsw"}), unit, "top"),
    "bbq": (dense(index_options={"type": "bbq_flat"}), unit, "top"),
    "bytes": (dense(element_type="byte"), small_integers, "top"),
    "bits": (dense(element_type="bit"), bits, "top"),
}


@pytest.mark.parametrize(
    ("server", "case"),
    [(ELASTICSEARCH[0], "l2_norm"), *((ELASTICSEARCH[1], each) for each in DENSE_CASES)],
    indirect=["server"],
)
def test_dense_vectors_survive(server, client, name, encoder, case):
    definition, make, layout = DENSE_CASES[case]
    # Quantised scores depend on what else is in a segment, so the comparison is of exact ones.
    exact = {} if "index_options" in definition else {"index_options": {"type": "flat"}}
    path = fill(client, name, definition | exact, make, layout)
    query = {"knn": {"field": path, "query_vector": make(random.Random(1)), "k": 2 * COUNT, "num_candidates": 200}}
    if not exact:
        query["knn"]["rescore_vector"] = {"oversample": 2}
    hides = "exclude_source_vectors" in str(client.indices.get_settings(index=name, include_defaults=True))
    params = {"_source_exclude_vectors": "false"} if hides else {}
    before = read_back(client, name, query, layout, **params)
    with posing_as_complete(server) as job:
        index, report = backfilled(job, name, encoder, versioning="internal")
        assert report.written == COUNT
        assert index.add([{"id": "1", "vector": {"cats": 1.0}}], versioning="internal").written == 1
    assert read_back(client, name, query, layout, **params) == before


@pytest.mark.parametrize("server", ELASTICSEARCH[1:], indirect=True)
def test_a_cosine_vector_of_another_length_is_left_alone(server, client, name, encoder):
    fill(client, name, dense(), unit)
    odd = {"text": "dogs", "vector": floats(random.Random(2))}
    client.index(index=name, id="odd", body=odd, refresh=True)
    fill(client, f"{name}-all", dense(), floats)
    with posing_as_complete(server) as job:
        report = backfilled(job, name, encoder, versioning="internal")[1]
        assert (report.written, [failure.record["_id"] for failure in report.failures]) == (COUNT, ["odd"])
        with pytest.raises(IndexStateError, match="length is not 1"):
            backfilled(job, f"{name}-all", encoder, versioning="internal")


@pytest.mark.parametrize("server", ELASTICSEARCH[1:], indirect=True)
def test_a_sparse_vector_survives(server, client, name, encoder):
    def read():
        client.indices.refresh(index=name)
        return own_fields(
            client.get(index=name, id="1", params={"_source_exclude_vectors": "false", "realtime": "false"})["_source"]
        )

    owned_index(
        client,
        name,
        {"1": {"text": "cats", "elser": {"a": 1.2345678}}},
        {"properties": {"elser": {"type": "sparse_vector"}}},
    )
    before = read()
    with posing_as_complete(server) as job:
        assert backfilled(job, name, encoder, versioning="internal")[1].written == 1
    assert read() == before == {"text": "cats", "elser": {"a": 1.234375}}


@pytest.mark.parametrize("server", ELASTICSEARCH[::-1], indirect=True)
def test_fieldless_queries_pass_over_the_name_that_a_new_field_gets(client, name, encoder):
    """`sparse_vector` matches a query over all fields just as `rank_features` does, and these servers have it."""
    field = SparseIndex.prepare(client, name, encoder, ["text"]).field.name
    properties = {each: {"type": "sparse_vector"} for each in (field, "splade")}
    owned_index(client, name, {each: {each: {"cats": 1.0}} for each in properties}, {"properties": properties})
    for kind in ("multi_match", "query_string", "simple_query_string"):
        hits = client.search(index=name, body={"query": {kind: {"query": "cats"}}})["hits"]["hits"]
        assert [hit["_id"] for hit in hits] == ["splade"]
    assert field == "_splade"
