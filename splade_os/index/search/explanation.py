"""Why a document scores what it does."""

import logging
import struct
from dataclasses import dataclass
from typing import Any

from splade_os import pages
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument
from splade_os.encoding.expansion import Span, Term, shade, trace
from splade_os.errors import InputError, ModelUnavailableError
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.queries import kept_terms
from splade_os.vectors import Vector, dot, heaviest, unescape

log = logging.getLogger(__name__)

_TERMS_NAMED = 8


@dataclass(frozen=True)
class Contribution:
    """A term that the query and the document share."""

    query: Term
    document: Term

    @property
    def token(self) -> str:
        """The term, as the model's vocabulary spells it."""
        return self.query.token

    @property
    def query_weight(self) -> float:
        """Its weight in the query."""
        return self.query.weight

    @property
    def document_weight(self) -> float:
        """Its weight in the document, as the cluster stores it."""
        return self.document.weight

    @property
    def contribution(self) -> float:
        """The product of the two weights: its part of the score."""
        return self.query.weight * self.document.weight

    def to_dict(self) -> dict[str, Any]:
        """As `explain --json` prints it."""
        sides = {"query": self.query, "document": self.document}
        details = {
            f"{side}_{key}": getattr(term, key)
            for side, term in sides.items()
            for key in ("weight", "literal", "sources")
        }
        return {"token": self.token, "contribution": self.contribution, **details}


@dataclass(frozen=True)
class Explanation:
    """`score` is the cluster's own. `notes` say why the document did not match, or is out of date."""

    id: str
    score: float
    terms: list[Contribution]
    notes: list[str]
    query: str
    text: str

    def to_dict(self) -> dict[str, Any]:
        """As `explain --json` prints it."""
        return {
            "id": self.id,
            "score": self.score,
            "terms": [term.to_dict() for term in self.terms],
            "notes": self.notes,
        }

    def query_spans(self) -> list[Span]:
        """The query's words, each shaded by what it adds to the score."""
        return shade(self.query, [(term.query, term.contribution) for term in self.terms])

    def document_spans(self) -> list[Span]:
        """The document's words, each shaded by what it adds to the score."""
        return shade(self.text, [(term.document, term.contribution) for term in self.terms])

    def _repr_html_(self) -> str:
        return pages.fragment("explanation", self)


def explain(cluster: Cluster, snapshot: FieldSnapshot, query: str, vector: Vector, document_id: str) -> Explanation:
    """Explain one document's score for a query's `vector`. `query` is its text, if it has one."""
    field, encoder = snapshot.field, snapshot.field_encoder.encoder()
    only = {"ids": {"values": [document_id]}}
    query_vector = unescape(kept_terms(vector, only))
    stored = _scored_document(cluster, snapshot, query_vector, only)
    text, vectors = field.text(stored.source), snapshot.stored_vectors(stored.source)
    document_vector = max(vectors, key=lambda each: dot(query_vector, each), default={})
    shared = {token: as_stored(document_vector[token]) for token in query_vector if token in document_vector}
    query_side = trace(
        encoder.query_model, field.config, query, {token: query_vector[token] for token in shared}, bool(query)
    )
    try:
        document_side = trace(encoder.document_model, field.config, text, shared, bool(text))
    except ModelUnavailableError as error:
        log.warning("The words behind the document's expansions are not shown. %s", error)
        document_side = trace(encoder.document_model, field.config, text, shared, expanded=False)
    by_token = {term.token: term for term in document_side.terms}
    terms = sorted(
        (Contribution(term, by_token[term.token]) for term in query_side.terms), key=lambda t: -t.contribution
    )
    return Explanation(
        stored.id,
        stored.score or 0.0,
        terms,
        _notes(snapshot, stored, text, query_vector, document_vector),
        query,
        text,
    )


def as_stored(weight: float) -> float:
    """The cluster keeps the first 9 significant bits of a float32."""
    (bits,) = struct.unpack("I", struct.pack("f", weight))
    return struct.unpack("f", struct.pack("I", bits >> 15 << 15))[0]


def _scored_document(cluster: Cluster, snapshot: FieldSnapshot, vector: Vector, only: dict[str, Any]) -> StoredDocument:
    """By a search, so that routing and aliases need no thought."""
    clause = snapshot.sparse_query(vector)
    body = {"query": {"bool": {"filter": only, "should": clause}}, "size": 2}
    found = cluster.search_all(snapshot.name, [body])[0].docs
    if not found:
        raise InputError(f"{snapshot.name} has no document {only['ids']['values'][0]!r}. Check the id.")
    if len(found) > 1:
        raise InputError(f"Both {found[0].index} and {found[1].index} have that id. Name one of them as the index.")
    return found[0]


def _notes(
    snapshot: FieldSnapshot, stored: StoredDocument, text: str, query_vector: Vector, document_vector: Vector
) -> list[str]:
    field, tokenizer = snapshot.field, snapshot.field_encoder.encoder().document_model.tokenizer
    state, backfill = field.state(stored.source, text), f"Run `splade-os backfill {snapshot.name}`."
    notes = [f"The text has changed since its vector was made. {backfill}"] if state == "stale" else []
    if not query_vector:
        return [*notes, "No match: the query has no terms that the model knows."]
    if not document_vector and snapshot.foreign:
        return [f"No match: it has no vector in {field.name!r}."]
    if not document_vector:
        causes = {
            "missing": f"it has no vector yet. {backfill}",
            "no_text": f"it has no text in {', '.join(field.text_fields)}.",
        }
        return [*notes, f"No match: {causes.get(state, 'its vector is empty, as the model knows none of its text.')}"]
    if query_vector.keys().isdisjoint(document_vector):
        wanted, has = (
            ", ".join(map(tokenizer.readable, heaviest(each, _TERMS_NAMED))) for each in (query_vector, document_vector)
        )
        notes.append(f"No match: they share no term. The query's heaviest are {wanted}; the document's are {has}.")
        in_text = {tokenizer.tokens[i] for i in tokenizer.ids([text])[0]}
        if lost := [tokenizer.readable(token) for token in query_vector if token in in_text]:
            reasons = [
                "the model gave it no weight",
                *["it was cut off"] * field.config.truncate,
                *["it was pruned"] * bool(field.config.prune),
            ]
            notes.append(
                f"The text has {', '.join(lost[:_TERMS_NAMED])}, but its vector does not: {', or '.join(reasons)}."
            )
    return notes
