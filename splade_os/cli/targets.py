"""From a verb's options to the index that it works on."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from splade_os.errors import InputError

if TYPE_CHECKING:
    from splade_os.index.sparse_index import SparseIndex


def text_fields_among(found: set[str], asked: Sequence[str]) -> list[str]:
    from splade_os.formats.documents import require_text_fields, usual_text_fields

    require_text_fields(asked, found)
    return list(asked) or usual_text_fields(found)


def require_id_field(id_field: str | None, found: set[str]) -> None:
    if id_field and id_field not in found:
        raise InputError(f"No record has the id field {id_field!r}. Fields found: {', '.join(sorted(found))}.")


class Target:
    """The index that a job is to write to, as it is before the job."""

    def __init__(self, connection: dict[str, Any], name: str, field: str | None, missing_ok: bool = False):
        from splade_os.cluster.cluster import Cluster
        from splade_os.cluster.connection import connect
        from splade_os.index.mapping import catalog

        self.cluster, self._name = Cluster(connect(**connection)), name
        self.indexes = catalog.read_indexes(self.cluster, name, missing_ok)
        self._field_name = field or catalog.default_field_name(self.indexes)
        self._stored = catalog.stored_field(self.indexes, self._field_name)
        self.field_names = [key for index in self.indexes for key in index.fields]

    def index_for_writing(
        self,
        text_fields: Sequence[str],
        choose_text_fields: Callable[[], list[str]],
        settings: dict[str, Any],
        runtime: dict[str, Any],
        origin: Any = None,
    ) -> "SparseIndex":
        """What the index or a vector file records fills in the options left out, and must agree with the rest."""
        from splade_os.encoding.encoder import SpladeEncoder
        from splade_os.index.mapping.field_encoder import FieldEncoder
        from splade_os.index.mapping.installation import new_snapshot
        from splade_os.index.mapping.schema import VectorField
        from splade_os.index.sparse_index import SparseIndex

        stored, from_file = self._stored, origin and VectorField(self._field_name, origin.text_fields, origin.config)
        if stored and from_file:
            stored.require_same_vectors(from_file, self._name)
        known = stored or from_file
        paths = list(text_fields) or (known.text_fields if known else [])
        runtime = on_first_device(runtime)
        if known and not settings:
            field_encoder = FieldEncoder.stored(VectorField(self._field_name, paths, known.config), None, runtime)
        else:
            paths = paths if known else choose_text_fields()
            settings_in_full = known.config.options(settings) if known else settings
            encoder = SpladeEncoder.from_pretrained(**settings_in_full, **runtime)
            field_encoder = FieldEncoder(VectorField(self._field_name, paths, encoder.config), lambda: encoder)
        if known:
            known.require_same_vectors(field_encoder.field, self._name if stored else "the vector file")
        if stored:
            _require_same_query_side(stored.config, field_encoder.field.config, settings)
        return SparseIndex(self.cluster, new_snapshot(self.cluster, self._name, field_encoder))


def on_first_device(runtime: dict[str, Any]) -> dict[str, Any]:
    return runtime | {"device": runtime["device"].split(",")[0]} if runtime.get("device") else runtime


def _require_same_query_side(stored: Any, asked: Any, settings: dict[str, Any]) -> None:
    for option in settings.keys() & {"query_mode", "query_model", "idf"}:
        if getattr(stored, option) != getattr(asked, option):
            raise InputError(
                f"The index has another --{option.replace('_', '-')}. Leave the option out; to change how queries "
                "are encoded, give it to `splade-os switch`."
            )
