"""Credentials and certificates, through a real TLS proxy in front of the node."""

import hashlib
import hmac
import json
import re
import ssl
import subprocess
import sys
from base64 import b64encode
from functools import reduce
from urllib.parse import urlsplit

import pytest
import trustme

from splade_os import SparseIndex, connect
from splade_os.errors import InputError
from tests.support.indexes import jsonl, owned_index
from tests.support.jobs import PETS, assert_holds_exactly, backfilled, corpus, is_write, records
from tests.support.proxy import RESET, Request, proxy
from tests.support.servers import free_port

pytestmark = pytest.mark.one_server
SECRET = "made-up/s3cr@t"


@pytest.fixture
def authority():
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    return authority


@pytest.fixture
def tls(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def works(cli, client, name, toy):
    owned_index(client, name, {"1": {"text": "cats"}})

    def check(*options):
        assert cli("backfill", name, "--model", toy, "--json", *options)["written"] == 1
        assert cli("search", name, "cats", "--json", *options)["hits"][0]["id"] == "1"

    return check


@pytest.mark.parametrize(
    ("variables", "header"),
    [
        ({"USER": "ann", "PASSWORD": SECRET}, "Basic " + b64encode(f"ann:{SECRET}".encode()).decode()),
        ({"API_KEY": SECRET}, f"ApiKey {SECRET}"),
        ({"API_KEY": f"id:{SECRET}"}, "ApiKey " + b64encode(f"id:{SECRET}".encode()).decode()),
        ({"BEARER_TOKEN": SECRET + "\n"}, f"Bearer {SECRET}"),
    ],
)
def test_credentials_from_the_environment_under_a_prefix(url, tls, works, monkeypatch, variables, header):
    def gate(request):
        if request.headers.get("authorization") != header or not request.path.startswith("/search/"):
            return 401, b""
        request.path = request.path.removeprefix("/search")
        return request.forward()

    for key, value in variables.items():
        monkeypatch.setenv(f"SPLADE_OS_{key}", value)
    with proxy(url, gate, tls) as address:
        works("--url", f"{address}/search/", "--ca-cert", "ca.pem")


@pytest.mark.parametrize("status", [400, 401, 403, 500])
def test_secrets_never_show(cli, url, tls, status):
    with proxy(url, lambda request: (status, repr(request.headers).encode()), tls) as address:
        host = urlsplit(address).netloc
        outputs = [
            cli("status", "x", "--url", f"https://ann:s3cr3t@{host}", "--insecure", status=1),
            cli("status", "x", "--url", f"https://ann:s3cr3t@{host}", status=1),
            cli("status", "x", "--url", f"https://ann:s3cr3t/@{host}", status=1),
            cli("status", "x", "--url", address, "--insecure", "--bearer-token", "s3cr3t", status=1),
            cli("status", "x", "--url", address, "--insecure", "--api-key", "s3cr3t\nx", status=1),
        ]
    assert not re.search(f"s3cr3t|{b64encode(b'ann:s3cr3t').decode()}", "".join(outputs))


@pytest.mark.parametrize(
    ("status", "key", "said", "shown"),
    [
        (403, "Message", "User: anonymous is not authorized to perform: es:ESHttpGet", "perform: es:ESHttpGet"),
        (403, "message", "The signature does not match.\n\nx-amz-security-token:s3cr3t", "does not match"),
        (403, "message", "'s3cr3t' not a valid key=value pair in Authorization header: 'Bearer s3cr3t'", "key=value"),
        (401, "message", "Token expired. Authorization=other-s3cr3t", "Token expired"),
        (413, "Message", "Request size exceeded 10485760 bytes", "exceeded 10485760"),
    ],
)
def test_a_gateways_own_words_are_shown_without_secrets(cli, url, status, key, said, shown):
    with proxy(url, lambda _: (status, json.dumps({key: said}).encode())) as address:
        output = cli("status", "x", "--url", address, "--bearer-token", "s3cr3t", status=1)
    assert (shown in output, "s3cr3t" in output) == (True, False)


def test_certificates_are_verified_by_default(cli, url, tls, works):
    with proxy(url, Request.forward, tls) as address:
        assert "--ca-cert" in cli("status", "x", "--url", address, status=1)
        assert "TLS failed" in cli(
            "status", "x", "--url", address.replace("127.0.0.1", "localhost"), "--ca-cert", "ca.pem", status=1
        )
        works("--url", address, "--insecure")


def test_client_certificates(cli, url, authority, tls, works):
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(tls)
    issued = authority.issue_cert("client.example")
    issued.cert_chain_pems[0].write_to_path("client.pem")
    issued.private_key_pem.write_to_path("client.key")
    with proxy(url, Request.forward, tls) as address:
        cli("status", "x", "--url", address, "--ca-cert", "ca.pem", status=1)
        works("--url", address, "--ca-cert", "ca.pem", "--client-cert", "client.pem", "--client-key", "client.key")


def signature_holds(request, service):
    """SigV4, worked from AWS's description of it."""
    pattern = r"Credential=MADEUP/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, signed, signature = re.search(pattern, request.headers["authorization"]).groups()
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in signed.split(";"))
    payload = hashlib.sha256(request.body).hexdigest()
    query = "&".join(sorted(query.replace("*", "%2A").split("&")))
    canonical = "\n".join(
        [request.method, path.replace("%", "%25").replace(",", "%2C"), query, headers, signed, payload]
    )
    text = "\n".join(
        ["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    )
    key = reduce(
        lambda key, part: hmac.digest(key, part.encode(), "sha256"), [*scope.split("/"), text], f"AWS4{SECRET}".encode()
    )
    return key.hex() == signature and scope.endswith(f"/eu-west-1/{service}/aws4_request")


@pytest.fixture
def aws(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    return ["--aws-region", "eu-west-1", "--ca-cert", "ca.pem"]


def test_aws_managed(url, tls, works, aws):
    with proxy(url, lambda r: r.forward() if signature_holds(r, "es") else (403, b""), tls) as address:
        works("--url", address, *aws)


def test_aws_serverless_has_no_root_refresh_or_stats(cli, client, url, name, toy, tls, aws, tmp_path):
    def serverless(request):
        if not signature_holds(request, "aoss") or "x-amz-content-sha256" not in request.headers:
            return 403, b""
        absent = request.path == "/" or re.search("_refresh|_stats|_cluster|_nodes|_search_shards", request.path)
        return (404, b"") if absent else request.forward()

    with proxy(url, serverless, tls) as address:
        options = ["--url", address, "--aws-service", "aoss", *aws]
        cli("index", name, jsonl(tmp_path / "in.jsonl", [{"id": 1, "text": "cats"}]), "--model", toy, *options)
        client.indices.refresh(index=name)
        assert cli("search", name, "cats", "--json", *options)["hits"][0]["id"] == "1"
        assert "enrich" in cli("backfill", name, *options, status=1)


@pytest.mark.parametrize("form", ["commas", "repeated", "variable"])
def test_a_host_that_is_down_is_passed_over(url, works, monkeypatch, form):
    hosts = [f"http://127.0.0.1:{free_port()}", url, f"127.0.0.1:{free_port()}"]
    monkeypatch.setenv("SPLADE_OS_URL", ", ".join(hosts) if form == "variable" else hosts[0])
    options = {"commas": ["--url", ",".join(hosts)], "repeated": [f"--url={host}" for host in hosts], "variable": []}
    works(*options[form])


def test_a_host_that_fails_during_a_job_is_passed_over(client, url, name, encoder, small_batches):
    writes = []

    def failing(request):
        writes.extend([request] * is_write(request))
        return RESET if len(writes) > 1 else request.forward()

    owned_index(client, name, documents := corpus(400))
    with proxy(url, failing) as address:
        assert backfilled(connect([address, url]), name, encoder)[1].written == 400
    assert len(writes) > 1
    assert_holds_exactly(client, name, documents, encoder)


def test_a_comma_in_a_password_separates_no_hosts():
    client = connect("https://ann:a,b@one:1,https://two:2")
    connections = client.transport.connection_pool.connections
    assert sorted(each.host for each in connections) == ["https://one:1", "https://two:2"]
    assert {each.headers["authorization"] for each in connections} == {"Basic " + b64encode(b"ann:a,b").decode()}
    with pytest.raises(InputError, match="same scheme"):
        connect("https://ann:secret@one:1,two:2")


def test_a_forked_child_has_connections_of_its_own(client, url, name, toy, encoder):
    SparseIndex.create(client, name, encoder, ["text"]).add(records(PETS))
    script = """
import os, sys
from splade_os import SparseIndex, connect
index = SparseIndex.open(connect(sys.argv[1], timeout=5), sys.argv[2])
index.search("cats"), index.search("dogs")
child = os.fork()
word, key = ("cats", "1") if child else ("dogs", "2")
is_right = all(index.search(word, 1)[0].id == key for _ in range(100))
sys.exit(not is_right or (child and os.waitpid(child, 0)[1] != 0))
"""
    subprocess.run([sys.executable, "-c", script, url, name], check=True, timeout=60)
