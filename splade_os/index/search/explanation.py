"""Why a document scores what it does."""

import logging
import math
import struct
from dataclasses import dataclass
from typing import Any

from splade_os import pages
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.responses import StoredDocument
from splade_os.encoding.expansion import Span, Term, shade, trace
from splade_os.errors import InputError, ModelUnavailableError
from splade_os.formats.documents import texts_at
from splade_os.index.mapping.snapshot import FieldSnapshot
from splade_os.index.mapping.vector_field import VectorField
from splade_os.index.queries import MAX_CLAUSES, Clause, filtered, kept_terms
from splade_os.index.search.passages import Passage
from splade_os.index.search.ranking import Ranking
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
    """Why a document scores what it does. It renders as HTML in a notebook.

    Attributes:
        id: The document's `_id`.
        score: The cluster's own score: `sparse_score` plus `lexical_score`.
        terms: The terms that the query and the document share, largest contribution first.
        notes: Why the document did not match, is filtered out, or is out of date.
        query: The query's text.
        text: The document's text, or that of its best passage with its context.
        lexical_score: BM25's part of a hybrid score, after scaling. None in `sparse` mode.
        other: The explanation of a second document, if one was given to compare with.
        passage: The best passage, if the field has passages. The terms are those of this passage.
    """

    id: str
    score: float
    terms: list[Contribution]
    notes: list[str]
    query: str
    text: str
    lexical_score: float | None = None
    other: Explanation | None = None
    passage: Passage | None = None

    @property
    def sparse_score(self) -> float:
        """SPLADE's part of the score: the sum of the terms' contributions."""
        return math.fsum(term.contribution for term in self.terms)

    @property
    def differences(self) -> list[tuple[str, float, float]]:
        """Each term, and BM25, with what it adds to this document and to the other. The largest gap comes first."""
        if self.other is None:
            return []
        ours, theirs = (
            {term.query.label: term.contribution for term in each.terms}
            | ({} if each.lexical_score is None else {"(BM25)": each.lexical_score})
            for each in (self, self.other)
        )
        rows = [(label, ours.get(label, 0.0), theirs.get(label, 0.0)) for label in ours | theirs]
        return sorted(rows, key=lambda row: -abs(row[1] - row[2]))

    def to_dict(self) -> dict[str, Any]:
        """As `explain --json` prints it."""
        result = {
            "id": self.id,
            "score": self.score,
            "terms": [term.to_dict() for term in self.terms],
            "notes": self.notes,
        }
        if self.lexical_score is not None:
            result |= {"sparse_score": self.sparse_score, "lexical_score": self.lexical_score}
        if self.passage:
            result["passage"] = self.passage.to_dict()
        if self.other:
            gaps = [{"term": label, "this": this, "other": other} for label, this, other in self.differences]
            result |= {"other": self.other.to_dict(), "differences": gaps}
        return result

    def query_spans(self) -> list[Span]:
        """The query's words, each shaded by what it adds to the score."""
        return shade(self.query, [(term.query, term.contribution) for term in self.terms])

    def document_spans(self) -> list[Span]:
        """The document's words, each shaded by what it adds to the score."""
        return shade(self.text, [(term.document, term.contribution) for term in self.terms])

    def _repr_html_(self) -> str:
        return pages.fragment("explanation", self)


def explain(cluster: Cluster, ranking: Ranking, document_id: str, other_id: str | None = None) -> Explanation:
    """Explain one document's score, and that of another beside it."""
    snapshot, options, query = ranking.snapshot, ranking.options, ranking.text or ""
    encoder = snapshot.field_encoder.encoder()
    sparse_share, lexical_share = (0.0, 1.0) if options.mode == "bm25" else ranking.shares
    query_vector = unescape(
        kept_terms({token: weight * sparse_share for token, weight in ranking.vector.items()}, MAX_CLAUSES - 2)
    )
    stored = _scored_document(cluster, snapshot, snapshot.sparse_query(query_vector), document_id)
    field, lexical_score = snapshot.field_of(stored.index), None
    if options.mode != "sparse":
        lexical_score = lexical_share * (_scored_document(cluster, snapshot, ranking.lexical, document_id).score or 0.0)
    whole_text, vectors = field.text(stored.source), snapshot.stored_vectors(stored.source)
    # With the weights as the cluster holds them, which may decide between two passages.
    scores = [dot(query_vector, {t: as_stored(each[t]) for t in query_vector.keys() & each.keys()}) for each in vectors]
    best = max(range(len(vectors)), key=scores.__getitem__, default=None)
    document_vector = {} if best is None else vectors[best]
    text, passage = _best_text(field, stored, whole_text, best, max(scores, default=0.0))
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
    score = (stored.score or 0.0) + (lexical_score or 0.0)
    notes = [] if options.mode == "bm25" else _notes(snapshot, stored, whole_text, ranking.vector, document_vector)
    if lexical_score:
        notes = [note.replace("No match", "No match for SPLADE") for note in notes]
    if score and (ranking.filters or options.cutoff_share):
        notes += _exclusions(cluster, ranking, document_id)
    other = None if other_id is None else explain(cluster, ranking, other_id)
    return Explanation(stored.id, score, terms, notes, query, text, lexical_score, other, passage)


def as_stored(weight: float) -> float:
    """The cluster keeps the first 9 significant bits of a float32."""
    (bits,) = struct.unpack("I", struct.pack("f", weight))
    return struct.unpack("f", struct.pack("I", bits >> 15 << 15))[0]


def _best_text(
    field: VectorField, stored: StoredDocument, text: str, best: int | None, score: float
) -> tuple[str, Passage | None]:
    """The text behind the vector at `best`, and where it stands."""
    if not field.passages:
        return text, None
    encoded = field.encoded(stored.source)
    wanted = encoded[best].hash if isinstance(encoded, list) and best is not None else None
    for each in field.cut(text):
        if field.hash(each.text_with_context) == wanted:
            values = {
                positions: value for _, positions, value in texts_at(field.text_holders(stored.source), [each.field])
            }
            place = each.field, each.start, each.end, score, each.positions, each.field in field.html
            return each.text_with_context, Passage(values[each.positions][each.start : each.end], *place)
    # Its words have changed, or it has no vectors. The notes say which.
    return text[: field.passages.longest], None


def _exclusions(cluster: Cluster, ranking: Ranking, document_id: str) -> list[str]:
    def matches(clause: Clause) -> bool:
        body = {"query": filtered(clause, {"ids": {"values": [document_id]}}), "_source": False}
        return bool(cluster.search_all(ranking.snapshot.name, [body])[0].docs)

    if not matches(filtered({"match_all": {}}, ranking.filters)):
        return ["It is no hit, as it does not pass the filter."]
    return [] if matches(ranking.clause()) else [f"It is no hit, as the cutoff is {ranking.least_score:.3f}."]


def _scored_document(cluster: Cluster, snapshot: FieldSnapshot, clause: Clause, document_id: str) -> StoredDocument:
    """By a search, so that routing and aliases need no thought."""
    body = {"query": {"bool": {"filter": {"ids": {"values": [document_id]}}, "should": clause}}, "size": 2}
    found = cluster.search_all(snapshot.name, [body])[0].docs
    if not found:
        raise InputError(f"{snapshot.name} has no document {document_id!r}. Check the id.")
    if len(found) > 1:
        raise InputError(f"Both {found[0].index} and {found[1].index} have that id. Name one of them as the index.")
    return found[0]


def _notes(
    snapshot: FieldSnapshot, stored: StoredDocument, text: str, query_vector: Vector, document_vector: Vector
) -> list[str]:
    field, tokenizer = snapshot.field_of(stored.index), snapshot.field_encoder.encoder().document_model.tokenizer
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
