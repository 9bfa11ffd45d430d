"""The JSON for people who use curl, and the compose file."""

import asyncio
import json
import subprocess

import pytest
import rattler

from splade_os import SparseIndex, vectors
from splade_os.cache import cache_folder
from splade_os.index.mapping.names import DEFAULT_FIELD
from splade_os.index.write.guards.version_guard import PIPELINES
from tests.support.indexes import ids, sources
from tests.support.shared import ROOT


def load(path):
    return json.loads((ROOT / path).read_text())


@pytest.mark.needs("analysis-common")
def test_the_templates_give_the_mapping_that_python_creates(client, name, encoder):
    client.cluster.put_component_template(name=name, body=load("mappings/component-template.json"))
    template = load("mappings/index-template.json") | {"index_patterns": [f"{name}-curl"], "composed_of": [name]}
    client.indices.put_index_template(name=name, body=template)
    try:
        client.index(index=f"{name}-curl", id="1", body={"text": "dogs", "splade": {"dogs": 1}}, refresh=True)
    finally:
        client.indices.delete_index_template(name=name)
        client.cluster.delete_component_template(name=name)
    SparseIndex.create(client, name, encoder)
    by_curl, by_python = client.indices.get_mapping(index=f"{name}*").values()
    assert by_curl["mappings"]["properties"] == by_python["mappings"]["properties"]
    index = SparseIndex.create(client, f"{name}-curl", encoder)
    index.add([{"id": 2, "text": "cats"}])
    assert ids(index.search("cats", 1)) == ["2"]


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_shipped_version_pipelines_are_those_that_a_job_installs(pipeline):
    assert load(f"pipelines/{pipeline.removeprefix('splade-os-')}.json") == PIPELINES[pipeline]


@pytest.mark.needs("ingest-common", "lang-painless")
def test_the_pipeline_agrees_with_python(client, name, encoder):
    pipeline = load("pipelines/safe-vectors.json")
    assert pipeline["processors"][0]["script"]["params"] == {
        "field": DEFAULT_FIELD,
        "escaped_dot": vectors.ESCAPED_DOT,
        "min_weight": vectors.MIN_WEIGHT,
        "max_weight": vectors.MAX_WEIGHT,
    }
    vector = {".": 1.5, "...": 2, "_": 0.5, '"': 1, "zero": 0, "minus": -1.0, "tiny": 1e-40, "a.b": 1, "a%2Eb": 3}
    SparseIndex.create(client, name, encoder).add([{"id": "python", "vector": vector}])
    client.ingest.put_pipeline(id=name, body=pipeline)
    client.index(index=name, id="curl", body={"splade": vector}, pipeline=name)
    client.index(index=name, id="plain", body={"text": "no vector"}, pipeline=name)
    client.ingest.delete_pipeline(id=name)
    stored = sources(client, name)
    assert stored["curl"]["splade"] == stored["python"]["splade"]
    assert stored["plain"] == {"text": "no vector"}


@pytest.mark.parametrize("query", [{"cats": 1.25, '"': 2.0, ".": 0.5, "\\": 1e-05}, {}])
@pytest.mark.parametrize("only", [None, {"term": {"n": 2}}])
def test_the_search_template_agrees_with_python(client, name, encoder, query, only):
    index = SparseIndex.create(client, name, encoder)
    index.add({"id": n, "n": n, "text": text} for n, text in enumerate(["cats", 'dogs "', "cats.", "bank \\"]))
    client.put_script(id=name, body=load("pipelines/search-template.json"))
    terms = [{"token": token.replace(".", "%2E"), "weight": weight} for token, weight in query.items()]
    params = {"terms": terms} | ({"filter": only} if only else {})
    hits = client.search_template(index=name, body={"id": name, "params": params})["hits"]["hits"]
    client.delete_script(id=name)
    assert bool(hits) == bool(query)
    expected = [(hit.id, pytest.approx(hit.score), hit.source) for hit in index.search(query, filter=only)]
    assert [(hit["_id"], hit["_score"], hit["_source"]) for hit in hits] == expected


def test_the_compose_file_is_valid_pinned_and_on_loopback():
    prefix = cache_folder() / "docker-compose"

    async def install():
        packages = await rattler.solve(
            ["conda-forge"], ["docker-compose>=2"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(packages, prefix, show_progress=False)

    asyncio.run(install())
    command = [next(prefix.rglob("docker-compose")), "-f", ROOT / "docker-compose.yml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command))["services"]
    assert services.keys() == {"opensearch", "dashboards"}
    for service in services.values():
        assert service["image"].endswith(":3.5.0")
        assert service["healthcheck"]["test"]
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
