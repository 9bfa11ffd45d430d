"""A backfill refuses, before touching anything, wherever a rewrite could lose or alter data."""

import json

import pytest
from opensearchpy import RequestError

from splade_os import SparseIndex, SpladeEncoder
from splade_os.errors import IndexStateError
from tests.support.indexes import owned_index, sources
from tests.support.proxy import error, proxy

CATS = {"1": {"text": "cats"}}
TEXT = {"properties": {"text": {"type": "text"}}}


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


def test_a_misspelt_text_field(client, name, refused):
    owned_index(client, f"{name}-b", CATS)
    assert "Fields found: text" in refused("--text-field", "text.keyword")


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
    """The node has no security plugin, so the proxy answers as each product's does."""
    owned_index(client, f"{name}-b", CATS)
    with proxy(url, lambda request: answer if "_update" in request.path else request.forward()) as address:
        assert "field-level" in refused("--url", address)


def test_a_synthetic_source(client, url, name, refused):
    def intercept(request):
        status, body = request.forward()
        return status, body.replace(b'"index.uuid"', b'"index.mapping.source.mode":"SYNTHETIC","index.uuid"')

    owned_index(client, f"{name}-b", CATS)
    with proxy(url, intercept) as address:
        assert "synthetic" in refused("--url", address)


def test_an_old_elasticsearch(client, url, name, refused):
    root = 200, json.dumps({"version": {"number": "7.11.2", "build_flavor": "default"}}).encode()
    owned_index(client, f"{name}-b", CATS)
    with proxy(url, lambda request: root if request.path == "/" else request.forward()) as address:
        assert "7.12" in refused("--url", address)
