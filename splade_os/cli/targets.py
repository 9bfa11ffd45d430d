"""From a verb's options to the index that it works on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from splade_os.errors import InputError

if TYPE_CHECKING:
    from splade_os.formats.documents import Record
    from splade_os.index.sparse_index import SparseIndex

_RECORDS_TO_PEEK_AT = 1000


def peek(records: Iterable["Record"]) -> tuple[list["Record"], Iterator["Record"]]:
    """The first records, and then all of them."""
    from splade_os.formats.documents import ERROR_KEY, UNPARSED_KEY

    remaining = iter(records)
    first = list(islice(remaining, _RECORDS_TO_PEEK_AT))
    readable = [record for record in first if UNPARSED_KEY not in record]
    if not readable:
        raise InputError(f"No record could be read. {first[0][ERROR_KEY]}" if first else "The input has no records.")
    return readable, chain(first, remaining)


def text_fields_among(found: set[str], asked: Sequence[str]) -> list[str]:
    from splade_os.formats.documents import require_text_fields, usual_text_fields

    require_text_fields(asked, found)
    return list(asked) or usual_text_fields(found)


def index_for_writing(
    client: Any,
    name: str,
    field_name: str | None,
    *,
    text_fields: Sequence[str],
    choose_text_fields: Callable[[], list[str]],
    settings: dict[str, Any],
    runtime: dict[str, Any],
    origin: Any = None,
) -> "SparseIndex":
    """What the index or a vector file records fills in the options left out, and must agree with the rest."""
    from splade_os.cluster.cluster import Cluster
    from splade_os.encoding.encoder import SpladeEncoder
    from splade_os.index import catalog
    from splade_os.index.installation import new_view
    from splade_os.index.job import Vectorizer
    from splade_os.index.schema import Field
    from splade_os.index.sparse_index import SparseIndex

    cluster = Cluster(client)
    indexes = catalog.read_indexes(cluster, name, missing_ok=True)
    field_name = field_name or catalog.default_field_name(indexes)
    stored = catalog.stored_field(indexes, field_name)
    from_file = origin and Field(field_name, origin.text_fields, origin.recipe)
    if stored and from_file:
        stored.require_same_vectors(from_file, name)
    known = stored or from_file
    paths = list(text_fields) or (known.text_fields if known else [])
    if known and not settings:
        vectorizer = Vectorizer.stored(Field(field_name, paths, known.recipe), None, runtime)
    else:
        paths = paths if known else choose_text_fields()
        encoder = SpladeEncoder.from_pretrained(**(known.recipe.options(settings) if known else settings), **runtime)
        vectorizer = Vectorizer(Field(field_name, paths, encoder.recipe), lambda: encoder)
    if known:
        known.require_same_vectors(vectorizer.field, name if stored else "the vector file")
    if stored:
        _require_same_query_side(stored.recipe, vectorizer.field.recipe, settings)
    return SparseIndex(cluster, new_view(cluster, name, vectorizer))


def _require_same_query_side(stored: Any, asked: Any, settings: dict[str, Any]) -> None:
    for option in settings.keys() & {"query_mode", "query_model", "idf"}:
        if getattr(stored, option) != getattr(asked, option):
            raise InputError(
                f"The index has another --{option.replace('_', '-')}. Leave the option out; to change how queries "
                "are encoded, give it to `splade-os switch`."
            )
