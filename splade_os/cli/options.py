"""Options that several verbs share. Each group reaches its verb as one argument."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from opensearchpy import OpenSearch

    from splade_os.index.sparse_index import SparseIndex

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
OpenIndex = Callable[..., "SparseIndex"]

POSITIVE = click.FloatRange(0, math.inf, min_open=True, max_open=True)
FILE = click.Path(path_type=Path, allow_dash=True)
# A worker on another node starts in another folder.
_FULL_PATH = click.Path(resolve_path=True, readable=False)


def group(name: str, options: dict[str, dict[str, Any]], build: Callable[..., Any] = dict) -> Decorator:
    """The options that were given are passed to `build`, and its result to the verb as `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            values = {key: arguments.pop(key) for key in options}
            given = {key: value for key, value in values.items() if value not in (None, ())}
            return command(**arguments, **{name: build(**given)})

        for key, settings in reversed(options.items()):
            settings = {"default": None, "show_envvar": "envvar" in settings, **settings}
            click.option(settings.pop("flag", f"--{key.replace('_', '-')}"), key, **settings)(run)
        return run

    return decorate


def _connect(**given: Any) -> OpenSearch:
    from splade_os.cluster.connection import connect

    return connect(**given)


_CONNECTION: dict[str, dict[str, Any]] = {
    "url": {
        "multiple": True,
        "help": "The cluster. Repeat it, or use commas, for several nodes. [default: localhost:9200]",
    },
    "user": {"help": "User for basic authentication."},
    "password": {"help": "Password. Prefer the variable: other users can see a command line."},
    "api_key": {"help": "API key, encoded or as id:secret."},
    "bearer_token": {"help": "Bearer token."},
    "aws_region": {"help": "Sign requests with AWS SigV4 for this region."},
    "aws_service": {
        "type": click.Choice(["es", "aoss"]),
        "help": "es (managed) or aoss (Serverless). [default: by host]",
    },
    "ca_cert": {"type": _FULL_PATH, "metavar": "FILE", "help": "Certificates of a private authority."},
    "client_cert": {"type": _FULL_PATH, "metavar": "FILE", "help": "Client certificate."},
    "client_key": {"type": _FULL_PATH, "metavar": "FILE", "help": "The client certificate's key."},
    "insecure": {"is_flag": True, "help": "Do not verify the server's certificate."},
    "timeout": {"type": POSITIVE, "metavar": "SECONDS", "help": "Time for one request. [default: 30]"},
}
_CONNECTION = {key: {**value, "envvar": f"SPLADE_OS_{key.upper()}"} for key, value in _CONNECTION.items()}
connection = group("client", _CONNECTION, _connect)
connection_settings = group("connection", _CONNECTION)

_RUNTIME: dict[str, dict[str, Any]] = {
    "device": {"help": "cpu, cuda, cuda:N or mps. [default: a GPU if there is one]"},
    "threads": {"type": click.IntRange(1), "help": "CPU threads. [default: all that this process may use]"},
    "trust_remote_code": {"is_flag": True, "help": "Run code that comes with the checkpoint."},
}


def _runtime(**given: Any) -> dict[str, Any]:
    from splade_os.encoding.runtime import limit_libraries

    limit_libraries(given.get("threads"))
    return given


runtime = group("runtime", _RUNTIME, _runtime)
_EXACT: dict[str, Any] = {"exact": {"is_flag": True, "help": "Encode in full fp32 precision."}}
_DEVICES = {"device": {"help": "cpu, cuda:N, mps, or several joined with commas. [default: every GPU, else cpu]"}}

QUERY_MODE = click.Choice(["expand", "terms", "idf"], case_sensitive=False)
_QUERY_MODE: dict[str, Any] = {
    "type": QUERY_MODE,
    "help": "How queries become terms. [default: the checkpoint's]",
}
query_mode = click.option("--query-mode", **_QUERY_MODE)

_QUERY_SIDE: dict[str, dict[str, Any]] = {
    "query_mode": _QUERY_MODE,
    "query_model": {"help": "A separate checkpoint for queries."},
    "idf": {"metavar": "FILE", "help": "A JSON table of query weights."},
}
query_side = group("settings", {"model": {"help": "The same model, in another place."}, **_QUERY_SIDE})

_ENCODER: dict[str, dict[str, Any]] = {
    "model": {"help": "Hub id or folder. [default: the index's, else OpenSearch's doc-v3-distill]"},
    "revision": {"help": "The model's revision on the hub."},
    "max_length": {"type": int, "help": "Tokens in a window. [default: 256]"},
    "truncate": {"is_flag": True, "help": "Encode only a document's first window."},
    "prune": {
        "metavar": "KIND:VALUE",
        "help": "frequent:X, top_k:N, max_ratio:X, abs_value:X, alpha_mass:X or none. [default: as the publisher does]",
    },
    "pooling": {"type": click.Choice(["max", "sum"]), "help": "For checkpoints that do not record it."},
    "activation": {"type": click.Choice(["relu", "log1p_relu"]), "help": "For checkpoints that do not record it."},
    **_QUERY_SIDE,
}
_READING: dict[str, dict[str, Any]] = {
    "passages": {
        "flag": "--passages/--no-passages",
        "help": "Store a vector for each passage of a document. [default: if the documents are long]",
    },
    "strip_html": {
        "flag": "--strip-html/--no-strip-html",
        "help": "Encode only the visible text of HTML. [default: if the analyzer strips it, or it is markup]",
    },
}
settings = group("settings", _ENCODER)
text_fields = click.option(
    "--text-field",
    "text_fields",
    multiple=True,
    help="A field to encode; repeat for more. title^3 gives it a weight. [default: title and text]",
)


def encoding(command: Command) -> Command:
    """The options of a verb that encodes documents: its text fields, encoder settings and devices."""
    command = group("runtime", _EXACT | _RUNTIME | _DEVICES, _runtime)(command)
    return text_fields(group("settings", _READING | _ENCODER)(command))


def _parse_slice(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    from splade_os.formats.slices import Slice

    return Slice.parse(text)


def spread(command: Command) -> Command:
    """The options that divide a job: `--slice` and `--ray`."""
    part = click.option(
        "--slice", "part", metavar="I/N", callback=_parse_slice, help="Do one of N disjoint parts; count from 0 or 1."
    )
    return part(click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, such as auto.")(command))


_LAYOUT: dict[str, dict[str, Any]] = {
    "encoding": {"help": "The files' text encoding, such as cp1252. [default: utf-8]"},
    "delimiter": {"help": "What separates a table's cells: a character, or tab. [default: detected]"},
}
text_layout = group("layout", _LAYOUT)
layout = group("layout", _LAYOUT | {"columns": {"metavar": "A,B", "help": "The columns of a table with no header."}})

throttle = group(
    "throttle",
    {
        "concurrency": {"type": click.IntRange(1, 64), "help": "Bulk requests in flight. [default: 2]"},
        "rate": {"type": POSITIVE, "metavar": "N", "help": "Write at most N documents a second."},
    },
)


MODE = click.Choice(["sparse", "bm25", "hybrid"], case_sensitive=False)
html = click.option("--html", type=FILE, help="Write a self-contained page to this file.")
index_name = click.argument("name", metavar="INDEX")
files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
field = click.option("--field", help="The vector field. [default: the index's default, else splade]")
model_location = click.option("--model", help="Where the index's model lies on this machine, if elsewhere.")
source = click.option(
    "--from",
    "source",
    metavar="INDEX",
    help="Take the field and its settings from this index, and its vectors wherever the text is the same.",
)
id_field = click.option("--id-field", help="The field that holds each id. [default: _id, else id]")
failures = click.option(
    "--failures", type=click.Path(path_type=Path, dir_okay=False), help="Where to save failed records."
)
versioning = click.option(
    "--versioning",
    type=click.Choice(["keep", "internal"]),
    default="keep",
    envvar="SPLADE_OS_VERSIONING",
    show_envvar=True,
    show_default=True,
    help="keep leaves each _version as it is, with an ingest pipeline. internal raises it by one, and needs none.",
)
_queries = click.option(
    "--queries", type=FILE, help="Queries: JSON, TSV, CSV or TREC topics. [default: the texts in --qrels]"
)
_qrels = click.option("--qrels", type=FILE, required=True, help="Judgments, as BEIR, TREC, Quepid or others have them.")


def judgments(split: str) -> Decorator:
    """The verb gets `judged`: the queries and the judgments, read. Of a BEIR folder it gets this split."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*, queries: Path | None, qrels: Path, layout: dict[str, Any], **arguments: Any) -> Any:
            from splade_os.formats.judgments import read_qrels, read_queries

            texts = read_queries(queries, **layout) if queries else None
            return command(judged=(texts, read_qrels(qrels, split, **layout)), **arguments)

        return _queries(_qrels(text_layout(run)))

    return decorate


def stored_index(command: Command) -> Command:
    """For a verb that reads an index. It gets `open_index`, which takes more of `SparseIndex.open`'s keywords."""

    @functools.wraps(command)
    def run(*, client: Any, name: str, field: str, model: str, runtime: dict[str, Any], **arguments: Any) -> Any:
        from splade_os.index.sparse_index import SparseIndex

        opening = functools.partial(SparseIndex.open, client, name, field=field, model=model, **runtime)
        return command(open_index=opening, **arguments)

    return field(model_location(runtime(connection(run))))
