"""Whether a field stores passages, and which of its text is HTML: as the user asks, or as its documents suggest."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice, product

from msgspec.structs import replace

from splade_os.cluster.cluster import Cluster, Server
from splade_os.cluster.responses import Source
from splade_os.errors import InputError
from splade_os.formats.documents import ENCODING_KEY, Record, texts_at
from splade_os.formats.text.fields import text_values
from splade_os.formats.text.markup import is_plainly_markup
from splade_os.formats.text.passages import PassageSettings
from splade_os.index.mapping import catalog
from splade_os.index.mapping.catalog import IndexDetails, IndexMapping
from splade_os.index.mapping.schema import origin_of
from splade_os.index.mapping.vector_field import Choice, VectorField
from splade_os.index.sampling import sample
from splade_os.streams import chunks

log = logging.getLogger(__name__)

SAMPLE_DOCUMENTS, SAMPLE_BYTES = 200, 16 * 2**20
# About three windows. Up to there, one pooled vector ranks as well as passages do.
_LONG_CHARACTERS = 4000
# One huge document among short ones counts for no more than this.
_MOST_COUNTED = 5 * _LONG_CHARACTERS
_LONG_SHARE_OF_TEXT, _CHUNKED_SHARE_OF_TEXT, _MARKUP_SHARE_OF_VALUES = 0.3, 0.5, 0.1
_MOST_GUESSES = 256


def requested(
    field: VectorField, recorded: VectorField | None, passages: bool | None, strip_html: bool | None
) -> VectorField:
    """The field as the user asks for it. What they leave at None is as `recorded`, or else still to be decided."""
    if passages is None and field.config.truncate and recorded is None:
        passages = False
    undecided: list[Choice] = []
    undecided += ["passages"] if passages is None else []
    undecided += ["html"] if strip_html is None else []
    return replace(
        field,
        passages=((recorded and recorded.passages) or PassageSettings()) if passages else None,
        html=((recorded and recorded.html) or field.text_fields) if strip_html else [],
        undecided=undecided,
    ).settled_by(recorded)


def first_records(field: VectorField, records: Iterator[Record], count: int) -> tuple[list[Record], Iterator[Record]]:
    """A sample from the start of a stream, and the whole stream again."""

    def length(record: Record) -> int:
        with suppress(InputError):
            return sum(len(text) for _, _, text in texts_at(record, field.text_fields))
        return 0

    first = next(chunks(records, count, SAMPLE_BYTES, length), [])
    return [record for record in first if isinstance(record, Mapping)], chain(first, records)


def decided_by_records(
    field: VectorField, records: Sequence[Record], chunked: Collection[str] = (), stripped: Collection[str] = ()
) -> VectorField:
    """Make the open choices from a sample. They stay open if it has neither text nor vectors.

    Args:
        field: The field.
        records: The sample.
        chunked: The text fields that lie inside a `nested` field.
        stripped: The text fields whose analyzer strips HTML.
    """
    if ready := next((record for record in records if isinstance(record.get("vector"), dict)), None):
        made_by = origin.field() if (origin := origin_of(records)) and ENCODING_KEY in ready else None
        return replace(field.settled_by(made_by), undecided=[])
    readable = []
    for record in records:
        with suppress(InputError):  # the job reports it
            readable += [(record, texts)] if (texts := texts_at(record, field.text_fields)) else []
    if not readable:
        return field
    if "html" in field.undecided:
        marked_up = _marked_up((path, text) for _, texts in readable for path, _, text in texts)
        field = replace(field, html=[path for path in field.text_fields if path in {*marked_up, *stripped}])
    if "passages" in field.undecided and _needs_passages(field, [record for record, _ in readable], chunked):
        field = replace(field, passages=PassageSettings())
    return replace(field, undecided=[])


def decided_in_cluster(cluster: Cluster, name: str, field: VectorField, records: Sequence[Record] = ()) -> VectorField:
    """Make the open choices for the indexes behind a name: from `records`, or else from a sample of their own."""
    indexes = catalog.read_indexes(cluster, name, missing_ok=True)
    if not indexes:
        return announced(decided_by_records(field, records))
    wanted = [*field.text_fields, field.name, f"{field.stamp_name}.hash"]
    sources = [hit.source for hit in sample(cluster, name, SAMPLE_DOCUMENTS, source=wanted, seed=0)]
    # Read after the sample, so that a part of this job which has already written is followed.
    field = field.settled_by(catalog.stored_field(catalog.read_indexes(cluster, name), field.name))
    field = as_stamped(field, sources)
    if not field.is_open:
        return field
    details = [catalog.read_details(cluster, index.name, name) for index in indexes]
    pairs = list(zip(indexes, details, strict=True))
    chosen = decided_by_records(
        field,
        records or [field.text_holders(source) for source in sources],
        chunked=[path for path in field.text_fields if any(index.nested_path(path) for index in indexes)],
        stripped=[path for path in field.text_fields if any(_strips_html(*pair, path) for pair in pairs)],
    )
    for pair in pairs if chosen.passages and not field.passages else ():
        if obstacle := obstacle_to_passages(cluster.server, *pair):
            log.warning("The documents are long, but each gets one vector. %s", obstacle)
            return announced(replace(chosen, passages=None))
    return announced(chosen)


def as_stamped(field: VectorField, sources: Sequence[Source]) -> VectorField:
    """Where documents hold vectors that no record describes, the open choices are those that they were made with."""
    if not field.undecided or not (with_vector := [source for source in sources if field.name in source]):
        return field
    signatures = {field.stored_hash(source).partition("-")[0] for source in with_vector}
    matching = (guess for guess in islice(_guesses(field), _MOST_GUESSES) if guess.signature in signatures)
    return next(matching, replace(field, undecided=[]))


def obstacle_to_passages(server: Server | None, index: IndexMapping, details: IndexDetails) -> str | None:
    """Why the index cannot take one more `nested` field, with the next step. None if it can."""
    settings = details.settings
    nested = sum(definition.get("type") == "nested" for definition in index.fields.values())
    if nested >= int(settings.get("index.mapping.nested_fields.limit", 50)):
        return f"Passages need a nested field. Raise index.mapping.nested_fields.limit of {index.name} to {nested + 1}."
    first_version = (8, 13) if server and server.product == "Elasticsearch" else (3, 2)
    if settings.get("index.sort.field") and server and not server.is_at_least(*first_version):
        return f"Passages need a nested field, which this server allows in no sorted index, such as {index.name}."
    return None


def _guesses(field: VectorField) -> Iterator[VectorField]:
    paths = field.text_fields
    subsets = (list(each) for size in (0, len(paths), *range(1, len(paths))) for each in combinations(paths, size))
    for html, passages in product(islice(subsets, _MOST_GUESSES), (None, PassageSettings())):
        yield field.settled_by(replace(field, html=html, passages=passages, undecided=[]))


def _marked_up(values: Iterable[tuple[str, str]]) -> list[str]:
    counts = Counter((path, is_plainly_markup(text)) for path, text in values)
    return [
        path
        for path, is_markup in counts
        if is_markup and counts[path, True] >= _MARKUP_SHARE_OF_VALUES * (counts[path, True] + counts[path, False])
    ]


def _needs_passages(field: VectorField, records: Sequence[Record], chunked: Collection[str]) -> bool:
    documents = [text_values(record, field.text_fields, field.html) for record in records]
    lengths = [sum(len(value.visible.text) for value in values) for values in documents]
    counted = [min(length, _MOST_COUNTED) for length in lengths]
    in_chunks = sum(len(value.visible.text) for values in documents for value in values if value.field in chunked)
    in_long = sum(length for length in counted if length > _LONG_CHARACTERS)
    return in_long > _LONG_SHARE_OF_TEXT * sum(counted) or in_chunks > _CHUNKED_SHARE_OF_TEXT * sum(lengths)


def _strips_html(index: IndexMapping, details: IndexDetails, path: str) -> bool:
    definition, settings = index.fields.get(path, {}), details.settings
    forms = [each for each in (definition, *definition.get("fields", {}).values()) if each.get("type") == "text"]
    for form in forms:
        filters = settings.get(f"index.analysis.analyzer.{form.get('analyzer', 'default')}.char_filter", [])
        for name in map(str.strip, filters.split(",") if isinstance(filters, str) else filters):
            if settings.get(f"index.analysis.char_filter.{name}.type", name) == "html_strip":
                return True
    return False


def announced(field: VectorField) -> VectorField:
    """Log what was chosen, and return the field."""
    if field.passages:
        log.info("Each passage of a document gets its own vector. --no-passages gives one for the whole.")
    if field.html:
        log.info("Reading %s as HTML. --no-strip-html encodes the markup too.", ", ".join(field.html))
    return field
