"""Taking vectors from another index or field, wherever the text is the same."""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

from splade_os.cluster.bulk.batch import fetch
from splade_os.cluster.bulk.destination import Destination
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.scan import Scanner
from splade_os.errors import ClusterError
from splade_os.index.mapping import catalog, schema
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.vector_field import VectorField, text_part
from splade_os.pruning import pruned
from splade_os.vectors import Vector

log = logging.getLogger(__name__)

# Behind a name with more indexes, asking each of them for an id costs more than looking up the text's hash.
_MOST_INDEXES_BY_ID = 3
# A document's vectors may be many times as large as its text, so few are fetched at once.
LOOKUP_DOCUMENTS, LOOKUP_BYTES = 200, 2 * 2**20


class Wanted(NamedTuple):
    """A document whose text needs vectors."""

    id: str
    routing: str | None
    text: str


class VectorSource(AbstractContextManager["VectorSource"]):
    """The vectors of `snapshot`'s field. A document is looked for by its id, and then by the hash of its text."""

    def __init__(self, cluster: Cluster, snapshot: FieldSnapshot):
        self.snapshot = snapshot
        self.cluster = cluster
        # By their own names, as an alias may be moved to the new index at any time.
        self._indexes = [index.name for index in snapshot.indexes if snapshot.field.name in index.meta.fields]
        self._addresses: sqlite3.Connection | None = None

    def __exit__(self, *_: object) -> None:
        if self._addresses:
            self._addresses.close()

    def known_vectors(self, field: VectorField, documents: Sequence[Wanted]) -> list[dict[str, Vector]]:
        """For each document, the vectors that `field` may use, by its own hash of their text."""
        known: list[dict[str, Vector]] = [{} for _ in documents]
        missing = {at: text_part(field.hash(each.text)) for at, each in enumerate(documents) if each.text}

        def take(index: str, addresses: dict[int, Wanted]) -> None:
            theirs, destination = self.snapshot.field_of(index), Destination(self.cluster, index, "")
            found = self.cluster.retrying(partial(fetch, destination, list(addresses.values())))
            for at, stored in zip(addresses, found, strict=True):
                if stored and (vectors := _renamed(theirs.known_vectors(stored.source), theirs, field)):
                    known[at] |= vectors
                    if text_part(theirs.stored_hash(stored.source)) == missing[at]:
                        del missing[at]

        try:
            for index in self._indexes if len(self._indexes) <= _MOST_INDEXES_BY_ID else ():
                take(index, {at: documents[at] for at in missing})
            for index in self._indexes:
                located = {at: self._address(index, digest) for at, digest in missing.items()}
                take(index, {at: address for at, address in located.items() if address})
        except ClusterError as error:
            if error.kind != "index_not_found_exception":
                raise
            log.warning("An index of %s was deleted, so every text is encoded from now on.", self.snapshot.name)
            self._indexes = []
        return known

    def _address(self, index: str, digest: str) -> Wanted | None:
        query = "select id, routing from addresses where hash = ? and name = ?"
        row = (self._addresses or self._read_addresses()).execute(query, (digest, index)).fetchone()
        return row and Wanted(row[0], row[1], "")

    def _read_addresses(self) -> sqlite3.Connection:
        """The cluster cannot look a hash up, so they are all read once, into a temporary file."""
        self._addresses = addresses = sqlite3.connect("", check_same_thread=False)
        addresses.execute("create table addresses (hash, name, id, routing)")
        name = self.snapshot.field.name
        hashes = f"{self.snapshot.field.stamp_name}.hash"
        for index in self._indexes:
            settings = catalog.read_details(self.cluster, index, index).settings
            scanner = Scanner(self.cluster, index, settings, [schema.has_stamp(name)], doc_values=[hashes])
            rows = ((text_part(hit.fields[hashes][0]), index, hit.id, hit.routing) for hit in scanner.changes())
            addresses.executemany("insert into addresses values (?, ?, ?, ?)", rows)
        addresses.execute("create index by_hash on addresses (hash)")
        return addresses


def _renamed(vectors: dict[str, Vector], theirs: VectorField, ours: VectorField) -> dict[str, Vector]:
    further = ours.config.rules[len(theirs.config.rules) :]
    return {
        f"{ours.signature}-{text_part(digest)}": pruned(vector, further)
        for digest, vector in vectors.items()
        if digest.startswith(theirs.signature)
    }
