"""A backfill refuses, before touching anything, wherever a rewrite could lose or alter data."""

import json

import pytest
from msgspec.structs import replace
from opensearchpy import RequestError

from splade_os import SparseIndex, SpladeEncoder
from splade_os.cluster.cluster import Cluster
from splade_os.errors import IndexStateError
from splade_os.index.mapping import catalog
from splade_os.index.mapping.schema import vector_properties
from splade_os.index.mapping.unmapped import require_no_unmapped_vectors
from tests.support.indexes import owned_index, sources
from tests.support.proxy import error, proxy

CATS = {"1": {"text": "cats"}}
TEXT = {"properties": {"text": {"type": "text"}}}


def answering_with(old, new):
    def intercept(request):
        status, body = request.forward()
        return status, body.replace(old.encode(), new.encode())

    return intercept


@pytest.fixture
def refused(cli, client, name, toy):
    """The faulty index comes second behind the alias, after a sound one."""
    owned_index(client, f"{name}-a", CATS)

    def check(*options):
        client.indices.put_alias(index=f"{name}-a,{name}-b", name=name)
        before = client.indices.get_mapping(index=f"{name}-*")
        output = cli("backfill", name, "--model", toy, *options, status=1)
        assert client.indices.get_mapping(index=f"{name}-*") == before
        assert sources(client, f"{name}-a") == CATS
        return output

    return check


@pytest.mark.parametrize(
    ("mapping", "settings", "cause"),
    [
        ({"_source": {"enabled": False}}, {}, "disabled"),
        ({"_source": {"excludes": ["secret"]}}, {}, "filtered"),
        ({"_source": {"includes": ["text"]}}, {}, "filtered"),
        ({}, {"final_pipeline": "stamp"}, "final pipeline"),
        ({}, {"blocks.write": True}, "write block"),
        ({"properties": {"splade": {"type": "keyword"}}}, {}, "of type keyword"),
    ],
)
def test_unsafe_indexes(client, name, refused, mapping, settings, cause):
    owned_index(client, f"{name}-b", CATS, mapping)
    if settings:
        client.indices.put_settings(index=f"{name}-b", body=settings)
    assert cause in refused()


def test_a_derived_source(client, name, refused):
    try:
        owned_index(
            client, f"{name}-b", CATS, {"properties": {"text": {"type": "keyword"}}}, **{"derived_source.enabled": True}
        )
    except RequestError:
        pytest.skip("this server has no derived source")
    assert "derived" in refused()


def test_an_unmapped_field_of_the_same_name(client, name, refused):
    owned_index(client, f"{name}-b", {"1": {"text": "cats", "splade": {"mine": 1}}}, TEXT | {"dynamic": False})
    assert "values of their own" in refused()


def test_another_slices_first_vectors_are_not_taken_for_the_owners(client, name, encoder):
    owned_index(client, name, CATS)
    (stale,) = catalog.read_indexes(Cluster(client), name)
    index = SparseIndex.create(client, name, encoder, ["text"])
    index.backfill()
    require_no_unmapped_vectors(index.cluster, stale, "splade")
    catalog.check_can_hold(index.cluster, stale, index.field)
    other = replace(index.field, config=encoder.with_pruning("top_k:2").config)
    with pytest.raises(IndexStateError, match="top_k"):
        catalog.check_can_hold(index.cluster, stale, other)


def test_a_misspelt_text_field(client, name, refused):
    owned_index(client, f"{name}-b", CATS)
    assert "Fields found: text" in refused("--text-field", "text.keywords")


def test_different_models_behind_one_alias(client, name, refused, encoder, other_toy):
    owned_index(client, f"{name}-b", CATS)
    SparseIndex.create(client, f"{name}-a", encoder, ["text"])
    SparseIndex.create(client, f"{name}-b", SpladeEncoder.from_pretrained(other_toy), ["text"])
    assert "different models" in refused()


def test_create_checks_an_index_that_has_documents(client, name, encoder):
    owned_index(client, name, CATS, {"_source": {"excludes": ["secret"]}})
    with pytest.raises(IndexStateError, match="filtered"):
        SparseIndex.create(client, name, encoder, ["text"])


@pytest.mark.parametrize(
    "answer",
    [
        error(500, "security_exception", "Update is not supported when FLS or DLS or Fieldmasking is activated"),
        error(
            400, "security_exception", "Can't execute an update request if field or document level security is enabled"
        ),
    ],
)
def test_field_level_security(client, url, name, refused, answer):
    """The proxy answers as each product does. tests/servers/test_security.py has the real plugin."""
    owned_index(client, f"{name}-b", CATS)
    with proxy(url, lambda request: answer if "_update" in request.path else request.forward()) as address:
        assert "field-level" in refused("--url", address)


@pytest.mark.parametrize(
    ("before", "inserted", "cause"),
    [
        ('"index.uuid"', '"index.mapping.source.mode":"SYNTHETIC"', "synthetic"),
        ('"index.uuid"', '"index.mapping.source.mode":"COLUMNAR_STORED"', "columnar_stored"),
        ('"index.uuid"', '"index.disable_sequence_numbers":"true"', "no sequence numbers"),
        ('"text":{"type"', '"meaning":{"type":"semantic","model_id":"m"}', "skip_existing_embedding"),
        ('"text":{"type"', '"meaning":{"type":"semantic_text"}', "run its model again"),
    ],
)
def test_features_of_servers_that_cannot_be_run(client, url, name, refused, before, inserted, cause):
    owned_index(client, f"{name}-b", CATS)
    with proxy(url, answering_with(before, f"{inserted},{before}")) as address:
        assert cause in refused("--url", address)


def test_a_semantic_field_that_keeps_its_embeddings(cli, client, url, name, toy):
    field = '"meaning":{"type":"semantic","model_id":"m","skip_existing_embedding":true}'
    owned_index(client, name, CATS)
    with proxy(url, answering_with('"text":{"type"', f'{field},"text":{{"type"')) as address:
        assert cli("backfill", name, "--model", toy, "--url", address, "--json")["written"] == 1


@pytest.mark.parametrize("options", [["--dry-run"], []], ids=str)
def test_the_field_limit(cli, client, name, toy, options):
    """The owner's `text`, `text.keyword`, `deep` and `deep.n` count, and so do our ten."""
    owned_index(client, name, {"1": {"text": "cats", "deep": {"n": 1}}}, **{"mapping.total_fields.limit": 13})
    with pytest.raises(RequestError, match="Limit of total fields"):
        client.indices.put_mapping(index=name, body={"properties": vector_properties()})
    assert "Raise that setting to 14" in cli("backfill", name, "--model", toy, *options, status=1)
    client.indices.put_settings(index=name, body={"mapping.total_fields.limit": 14})
    cli("backfill", name, "--model", toy, *options)


def test_an_old_elasticsearch(client, url, name, refused):
    root = 200, json.dumps({"version": {"number": "7.11.2", "build_flavor": "default"}}).encode()
    owned_index(client, f"{name}-b", CATS)
    with proxy(url, lambda request: root if request.path == "/" else request.forward()) as address:
        assert "7.12" in refused("--url", address)
