import json
import re
from email import message_from_bytes

import pytest

from splade_os import SparseIndex, connect
from splade_os.cluster.cluster import Cluster
from splade_os.index.mapping.top_terms import top_terms
from tests.support import servers
from tests.support.indexes import owned_index, read_jsonl
from tests.support.proxy import proxy
from tests.support.shared import shared

DOCUMENTS = [
    {"id": 1, "text": "The physician.", "vector": {"physician": 2.0, "doctor": 1.5, ".": 1.0, "##s": 1.0}},
    {"id": 2, "text": "A surgeon", "vector": {"surgeon": 2.0, "doctor": 1.0, "knife": 0.5}},
]


@pytest.fixture
def objects(cli, client, name, encoder, tmp_path):
    owned_index(client, name, {"3": {"text": "no vector yet"}})
    SparseIndex.create(client, name, encoder, ["text"]).add(DOCUMENTS)
    cli("dashboards", name, "-o", "objects.ndjson")
    return read_jsonl(tmp_path / "objects.ndjson")


def states(objects):
    return [json.loads(each["attributes"]["visState"]) for each in objects if each["type"] == "visualization"]


def test_top_terms_tell_words_of_the_text_from_expansions():
    vector = {"cafe": 3.0, "tu": 2.5, "coffee": 2.0, "##lu": 2.0, "!": 2.0, "island": 2.2}
    assert top_terms("A CAFÉ in Tuvalu!", vector) == {
        "literal": ["cafe"],
        "expansions": ["island", "coffee"],
        "term_count": 6,
    }
    assert top_terms("cats", {"Ġcats": 1.0, "ĠDog": 1.0, "ing": 1.0})["expansions"] == ["dog"]


@pytest.mark.parametrize("text", ["doctor", "doct*", "knife", "4"])
def test_the_terms_match_no_all_field_query(client, name, objects, text):
    for kind in ("query_string", "simple_query_string", "multi_match"):
        assert Cluster(client).count(name, {kind: {"query": text}}) == 0


def test_every_reference_and_field_resolves(objects):
    known = {(each["type"], each["id"]) for each in objects}
    for each in objects:
        assert all((reference["type"], reference["id"]) in known for reference in each["references"])
        used = re.findall(r'RefName\\": \\"([^\\]+)', json.dumps(each["attributes"]))
        assert sorted(used) == sorted(reference["name"] for reference in each["references"])
    fields = {field["name"]: field for field in json.loads(objects[0]["attributes"]["fields"])}
    assert all(
        fields[name]["aggregatable"] for state in states(objects) if (name := state["aggs"][1]["params"].get("field"))
    )
    assert set(objects[-2]["attributes"]["columns"]) <= fields.keys()


@pytest.mark.one_server
def test_the_structure_is_that_of_real_exports(objects):
    real = [each for each in read_jsonl(shared("data/dashboards/aws_cloudtrail-1.0.0.ndjson")) if "type" in each]
    for ours in objects:
        example = next(each for each in real if each["type"] == ours["type"])
        assert ours["migrationVersion"] == example["migrationVersion"]
        assert ours.keys() == example.keys() - {"updated_at", "version"}
        shapes = [{key: type(value) for key, value in each["attributes"].items()} for each in (ours, example)]
        assert shapes[0] == {key: kind for key, kind in shapes[1].items() if key != "timeFieldName"}
        if ours["type"] == "dashboard":
            panel, theirs = (json.loads(each["attributes"]["panelsJSON"])[0] for each in (ours, example))
            assert panel.keys() <= theirs.keys()
            assert panel["gridData"].keys() == theirs["gridData"].keys()
    legacy = json.loads(shared("data/dashboards/QnABotDashboard.json").read_text())["objects"]
    examples = {state["type"]: state for state in states(real + legacy)}
    for state in states(objects):
        example = examples.get(state["type"], examples["horizontal_bar"])
        assert state.keys() == example.keys()
        assert state["params"].keys() <= example["params"].keys()
        assert [agg["schema"] for agg in state["aggs"]] == [agg["schema"] for agg in example["aggs"][:2]]


def test_each_panel_has_results_and_a_click_filters(client, name, objects):
    found = []
    for state in states(objects):
        kind, params = state["aggs"][1]["type"], state["aggs"][1]["params"]
        if kind == "filters":
            body = {"filters": [{"query_string": {"query": each["input"]["query"]}} for each in params["filters"]]}
        else:
            body = {key: params[key] for key in ("field", "size", "interval") if key in params}
        buckets = client.search(index=name, body={"aggs": {"panel": {kind: body}}})["aggregations"]["panel"]["buckets"]
        found.append([(bucket.get("key"), bucket["doc_count"]) for bucket in buckets])
    assert found == [
        [("doctor", 2), ("knife", 1)],
        [("physician", 1), ("surgeon", 1)],
        [(0, 2)],
        [(None, 2), (None, 1)],
    ]
    clicked = {"match_phrase": {states(objects)[0]["aggs"][1]["params"]["field"]: "knife"}}
    assert Cluster(client).count(name, clicked) == 1


@pytest.mark.one_server
def test_importing_into_an_imitation_of_dashboards(cli, url, name, objects):
    uploads, answer = [], {"success": True}

    def dashboards(request):
        assert request.path == "/base/api/saved_objects/_import?overwrite=true"
        assert {"osd-xsrf", "kbn-xsrf"} <= request.headers.keys()
        (part,) = message_from_bytes(
            f"content-type: {request.headers['content-type']}\n\n".encode() + request.body
        ).get_payload()
        assert (part.get_param("name", header="content-disposition"), part.get_filename()) == ("file", "splade.ndjson")
        uploads.append([json.loads(line) for line in part.get_payload().splitlines()])
        return 200, json.dumps(answer).encode()

    with proxy(url, dashboards) as address:
        cli("dashboards", name, "--import", f"{address}/base")
        answer = {"success": False, "errors": [{"id": "x", "error": {"type": "missing_references"}}]}
        assert "missing_references" in cli("dashboards", name, "--import", f"{address}/base", status=1)
    assert uploads == [objects, objects]


@pytest.mark.one_server
def test_the_tenant_is_sent_and_a_refusal_is_shown(cli, url, name, objects):
    def dashboards(request):
        said = f"No permission to write to the tenant {request.headers['securitytenant']}"
        return 403, json.dumps({"statusCode": 403, "error": "Forbidden", "message": said}).encode()

    with proxy(url, dashboards) as address:
        command = ["dashboards", name, "--import", address, "--tenant"]
        assert "write to the tenant sales" in cli(*command, "sales", status=1)
        assert "one line" in cli(*command, "sales\r\nx: y", status=1)


@pytest.mark.server
@pytest.mark.skipif(not servers.has_docker(), reason="real Dashboards needs a Docker engine")
def test_importing_into_real_dashboards(cli, encoder):
    from testcontainers.core.network import Network

    with (
        Network() as network,
        servers.container("3.5.0", network) as cluster,
        servers.dashboards_container("3.5.0", network) as dashboards,
    ):
        SparseIndex.create(connect(cluster), "articles", encoder, ["text"]).add(DOCUMENTS)
        for _ in range(2):
            cli("dashboards", "articles", "--url", cluster, "--import", dashboards)
        found = Cluster(connect(dashboards)).request(
            "GET", "/api/saved_objects/_find", params={"type": "visualization"}
        )
        assert found["total"] == 4
