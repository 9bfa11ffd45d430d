"""Saved objects for OpenSearch Dashboards and Kibana, and importing them."""

import json
from typing import Any

from opensearchpy import OpenSearch
from urllib3 import encode_multipart_formdata

from splade_os.cluster.calls import Call, path
from splade_os.cluster.cluster import Cluster
from splade_os.encoding.checkpoint.files import digest
from splade_os.errors import ClusterError, InputError
from splade_os.index.mapping.names import terms_name
from splade_os.index.sparse_index import SparseIndex

SavedObject = dict[str, Any]

_MIGRATIONS = {"index-pattern": "7.6.0", "search": "7.9.3", "visualization": "7.10.0", "dashboard": "7.9.3"}
_PATTERN_REFERENCE = "kibanaSavedObjectMeta.searchSourceJSON.index"
_EVERYTHING = {"query": {"query": "", "language": "kuery"}, "filter": []}
_FIELD_KINDS = {
    **dict.fromkeys(["text", "keyword", "wildcard", "match_only_text", "constant_keyword"], "string"),
    **dict.fromkeys(["long", "integer", "short", "byte", "double", "float", "half_float", "scaled_float"], "number"),
    **dict.fromkeys(["date", "date_nanos"], "date"),
    **{kind: kind for kind in ("boolean", "ip", "geo_point", "_source")},
}


def saved_objects(index: SparseIndex) -> list[SavedObject]:
    """Their ids follow from the index and the field, so a second import replaces each with itself."""
    field, title = index.field, f"{index.name} ({index.field.name})"
    prefix = f"splade-{digest([index.name, field.name])}"
    pattern = _saved("index-pattern", prefix, {"title": index.name, "fields": json.dumps(_pattern_fields(index))})
    columns = [*field.text_fields, f"{field.stamp_name}.literal", f"{field.stamp_name}.expansions"]
    panels = [
        _on_pattern("visualization", f"{prefix}-{key}", pattern, _visualization(title, *chart))
        for key, chart in _charts(terms_name(field.name)).items()
    ]
    search = {"title": f"{title}: text and terms", "columns": columns, "sort": [], "hits": 0}
    panels.append(_on_pattern("search", f"{prefix}-search", pattern, search))
    return [pattern, *panels, _dashboard(f"{prefix}-dashboard", f"{title}: SPLADE terms", panels)]


def to_ndjson(objects: list[SavedObject]) -> bytes:
    """The objects as a file that Dashboards imports."""
    return "".join(json.dumps(each) + "\n" for each in objects).encode()


def import_objects(dashboards: OpenSearch, objects: list[SavedObject], tenant: str | None = None) -> None:
    """Import saved objects, replacing those with the same ids.

    Args:
        dashboards: A client whose URL is that of Dashboards or Kibana.
        objects: What `saved_objects` returned.
        tenant: The security plugin's tenant. By default, the user's own choice in Dashboards.
    """
    if tenant is not None and not (tenant.strip() and tenant.isprintable() and tenant.isascii()):
        raise InputError("A tenant's name must be one line of ASCII. Check --tenant, or import the file by hand.")
    body, content_type = encode_multipart_formdata({"file": ("splade.ndjson", to_ndjson(objects))})
    headers = {"content-type": content_type, "osd-xsrf": "true", "kbn-xsrf": "true"}
    if tenant:
        headers["securitytenant"] = tenant.strip()
    call, cluster = (
        Call("POST", "/api/saved_objects/_import", body, {"overwrite": "true"}, headers=headers),
        Cluster(dashboards),
    )
    try:
        answer = cluster.retrying(lambda: cluster.attempt(call))
    except ClusterError as error:
        raise ClusterError(
            f"The import failed; --import takes the URL of Dashboards, often on port 5601. {error}"
        ) from error
    # A refused object still answers 200.
    if not answer.get("success"):
        refused = "; ".join(f"{each.get('id')}: {each.get('error')}" for each in answer.get("errors", []))
        raise ClusterError(
            f"Dashboards refused objects ({refused}). Write them with -o, and import them by hand for details."
        )


def _saved(
    kind: str, key: str, attributes: dict[str, Any], references: dict[str, SavedObject] | None = None
) -> SavedObject:
    return {
        "type": kind,
        "id": key,
        "attributes": attributes,
        "references": [{"name": name, "type": to["type"], "id": to["id"]} for name, to in (references or {}).items()],
        "migrationVersion": {kind: _MIGRATIONS[kind]},
    }


def _with_source(attributes: dict[str, Any], **source: str) -> dict[str, Any]:
    meta = {"searchSourceJSON": json.dumps(_EVERYTHING | source)}
    return attributes | {"description": "", "version": 1, "kibanaSavedObjectMeta": meta}


def _on_pattern(kind: str, key: str, pattern: SavedObject, attributes: dict[str, Any]) -> SavedObject:
    return _saved(kind, key, _with_source(attributes, indexRefName=_PATTERN_REFERENCE), {_PATTERN_REFERENCE: pattern})


def _pattern_fields(index: SparseIndex) -> list[dict[str, Any]]:
    capabilities = index.cluster.request("GET", path(index.name, "_field_caps"), params={"fields": "*"})["fields"]
    return [
        {
            "count": 0,
            "name": name,
            "type": _FIELD_KINDS[kind],
            "esTypes": [kind],
            "scripted": False,
            "searchable": can["searchable"],
            "aggregatable": can["aggregatable"],
            "readFromDocValues": can["aggregatable"] and kind != "text",
        }
        for name, kinds in sorted(capabilities.items())
        for kind, can in list(kinds.items())[:1]
        if kind in _FIELD_KINDS
    ]


def _charts(terms: str) -> dict[str, tuple[str, str, str, dict[str, Any], dict[str, Any]]]:
    """Each chart's name, type, bucket aggregation, that aggregation's parameters, and its own."""

    def commonest(field: str, size: int) -> dict[str, Any]:
        return {"field": f"{terms}.{field}", "orderBy": "1", "order": "desc", "size": size}

    def labelled(label: str, query: str) -> dict[str, Any]:
        return {"label": label, "input": {"query": query, "language": "lucene"}}

    cloud = {"scale": "linear", "orientation": "single", "minFontSize": 14, "maxFontSize": 56, "showLabel": False}
    sizes = {"field": f"{terms}.term_count", "interval": 25, "min_doc_count": False}
    exists = f"_exists_:{terms}.term_count"
    coverage = {"filters": [labelled("has a vector", exists), labelled("has none", f"NOT {exists}")]}
    bars = {"type": "histogram", "addTooltip": True, "addLegend": False}
    return {
        "expansions": ("top expansions", "tagcloud", "terms", commonest("expansions", 80), cloud),
        "literal": ("commonest literal terms", "tagcloud", "terms", commonest("literal", 80), cloud),
        "sizes": ("terms per document", "histogram", "histogram", sizes, bars),
        "coverage": (
            "backfill coverage",
            "pie",
            "filters",
            coverage,
            {"type": "pie", "isDonut": True, "addLegend": True},
        ),
    }


def _visualization(
    index: str, name: str, kind: str, buckets: str, bucket_params: dict[str, Any], params: dict[str, Any]
) -> dict[str, Any]:
    title = f"{index}: {name}"
    aggregations = [
        {"id": "1", "enabled": True, "type": "count", "params": {}, "schema": "metric"},
        {"id": "2", "enabled": True, "type": buckets, "params": bucket_params, "schema": "segment"},
    ]
    state = {"title": title, "type": kind, "aggs": aggregations, "params": params}
    return {"title": title, "uiStateJSON": "{}", "visState": json.dumps(state)}


def _dashboard(key: str, title: str, panels: list[SavedObject]) -> SavedObject:
    layout = [
        {
            "embeddableConfig": {},
            "gridData": {
                "i": str(n),
                "x": 24 * (n % 2),
                "y": 14 * (n // 2),
                "w": 48 if panel["type"] == "search" else 24,
                "h": 14,
            },
            "panelIndex": str(n),
            "panelRefName": f"panel_{n}",
            "version": "7.10.0",
        }
        for n, panel in enumerate(panels)
    ]
    options = json.dumps({"hidePanelTitles": False, "useMargins": True})
    attributes = {
        "title": title,
        "hits": 0,
        "timeRestore": False,
        "optionsJSON": options,
        "panelsJSON": json.dumps(layout),
    }
    return _saved("dashboard", key, _with_source(attributes), {f"panel_{n}": panel for n, panel in enumerate(panels)})
