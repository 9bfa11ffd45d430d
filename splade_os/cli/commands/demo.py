"""`splade-os demo`: a first look at SPLADE beside BM25."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from splade_os.cli.terminal import excerpt, note, print_table, say
from splade_os.errors import ModelUnavailableError

if TYPE_CHECKING:
    from splade_os.encoding.encoder import SpladeEncoder
    from splade_os.index.sparse_index import SparseIndex

_INDEX = "splade-os-demo"
_UNTRAINED_MODEL = "distilbert/distilbert-base-uncased"
# Each query, and the document that answers it in other words.
_QUERIES = {
    "physician": "doctor",
    "automobile": "car",
    "puppy": "dog",
    "movie": "film",
    "ocean": "sea",
    "attorney": "lawyer",
    "infant": "baby",
    "soccer": "football",
}


@click.command("demo")
@click.option("--url", help="Use this cluster instead of starting a local node.")
@click.option("--model", help="Hub id or folder. [default: OpenSearch's doc-v3-distill]")
def command(*, url: str | None, model: str | None) -> None:
    """Index a small sample on a local node, and compare SPLADE with BM25.

    Example: splade-os demo
    """
    from splade_os.cluster.calls import path
    from splade_os.cluster.cluster import Cluster
    from splade_os.cluster.connection import connect
    from splade_os.formats.readers.records import RecordReader
    from splade_os.index.sparse_index import SparseIndex

    encoder = _encoder(model)
    port = None if url else _start_node()
    client = connect(url or f"http://127.0.0.1:{port}")
    # The sample is small, and the model may not be that of the last run.
    Cluster(client).request("DELETE", path(_INDEX), params={"ignore_unavailable": "true"})
    index = SparseIndex.create(client, _INDEX, encoder, ["text"], settings={"number_of_replicas": 0})
    report = index.add(RecordReader([Path(__file__).with_name("demo.jsonl")]))
    note(f"Indexed {report.written} documents with {encoder.config.model.name}.\n")
    _compare(index)
    if port:
        at, on = (f" --url http://127.0.0.1:{port}", f" --port {port}") if port != 9200 else ("", "")
        program = "splade-os" if shutil.which("splade-os") else f"{sys.executable} -m splade_os"
        say(f'\nTry your own:  {program} search {_INDEX} "a query"{at}\nStop the node: {program} local stop{on}')


def _encoder(model: str | None) -> SpladeEncoder:
    from splade_os.encoding.encoder import SpladeEncoder

    if model:
        return SpladeEncoder.from_pretrained(model)
    try:
        return SpladeEncoder.from_pretrained()
    except ModelUnavailableError as error:
        note(
            f"The default model is not available. {error}\nThe demo goes on with {_UNTRAINED_MODEL}, the paper's "
            "starting point. It was never trained for search, so it ranks worse than a real SPLADE model."
        )
    return SpladeEncoder.from_pretrained(_UNTRAINED_MODEL, prune="top_k:256", query_mode="terms")


def _start_node() -> int:
    """Never whatever else answers on the usual port: it may be a tunnel to a live cluster."""
    from splade_os.cluster.local import LocalNode, is_taken

    port = next(port for port in range(9200, 65536) if not is_taken(port) or LocalNode(port).status()["running"])
    LocalNode(port).start()
    return port


def _compare(index: SparseIndex) -> None:
    rows, gains = [], 0
    for query, answer in _QUERIES.items():
        lexical, sparse = (index.search(query, 1, mode=mode) for mode in ("bm25", "sparse"))
        rows.append(
            [
                query,
                *(excerpt(hits[0].source["text"], 70) if hits else "(nothing)" for hits in (lexical, sparse)),
            ]
        )
        gains += [hit.id for hit in sparse] == [answer] != [hit.id for hit in lexical]
    print_table(["query", "BM25's first hit", "SPLADE's first hit"], rows)
    say(f"\nFor {gains} of {len(rows)} queries, SPLADE put first the document that BM25 missed.")
