"""Everything that decides a vector, in the form stored beside the vectors."""

from pathlib import PurePath
from typing import Any, Literal, get_args

import msgspec

from splade_os.encoding.checkpoint.files import digest
from splade_os.pruning import FREQUENT, Pruning, Thresholds, rules_in

DEFAULT_MODEL = "opensearch-project/opensearch-neural-sparse-encoding-doc-v3-distill"

NO_PRUNING = "none"

QueryMode = Literal["expand", "terms", "idf"]
QUERY_MODES = get_args(QueryMode)


def publishers_pruning(model: str) -> str | None:
    """How the publisher of a model prunes its documents. A folder counts if it has the model's name."""
    return "max_ratio:0.1" if PurePath(model).name == PurePath(DEFAULT_MODEL).name else None


class ModelId(msgspec.Struct, frozen=True):
    """A model's hub id or folder, its hub commit, and fingerprints of its weights and vocabulary."""

    name: str
    revision: str | None
    weights: str
    vocabulary: str


class Windows(msgspec.Struct, frozen=True):
    """How the windows of a long text overlap, and how `formula.pool_windows` discounts them."""

    overlap_share: float = 1 / 8
    later_window_share: float = 0.8
    length_exponent: float = 0.2


class EncoderConfig(msgspec.Struct, frozen=True):
    """An encoder's settings, as stored with its vectors. `SpladeEncoder.from_pretrained` explains each."""

    model: ModelId
    pooling: Literal["max", "sum"]
    activation: Literal["relu", "log1p_relu"]
    max_length: int
    truncate: bool
    prune: str | None
    query_mode: QueryMode
    query_model: ModelId | None = None
    idf: str | None = None
    # A record of format 1 may lack them. It was made with these defaults, so they must never change.
    windows: Windows = Windows()
    thresholds: Thresholds | None = None

    @property
    def has_usual_windows(self) -> bool:
        """Whether a reader of format 1, which assumes the default `Windows`, is right."""
        return self.windows == Windows()

    @property
    def rules(self) -> list[Pruning]:
        """The rules of pruning that `prune` names."""
        return rules_in(self.prune, self.thresholds)

    @property
    def lacks_thresholds(self) -> bool:
        """Whether it prunes by frequency, and its documents are still to be sampled for that."""
        return self.thresholds is None and FREQUENT in (self.prune or "")

    def document_settings(self) -> dict[str, object]:
        """What a document's vector depends on. Location, precision, device and back end are not in it."""
        return {
            "model": f"{self.model.weights}-{self.model.vocabulary}",
            "pooling": self.pooling,
            "activation": self.activation,
            "max_length": self.max_length,
            "truncate": self.truncate,
            "prune": self.prune,
            "windows": self.windows,
        } | ({"the table of thresholds": self.thresholds.digest} if self.thresholds else {})

    def options(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `from_pretrained` that load this encoder again.

        Args:
            overrides: Arguments that replace the stored ones.
        """
        stored = msgspec.structs.asdict(self) | {"model": self.model.name, "query_model": None}
        del stored["windows"], stored["thresholds"]
        stored["prune"] = self.prune or NO_PRUNING
        if overrides.get("model", self.model.name) == self.model.name:
            stored["revision"] = self.model.revision
        if self.query_model and self.query_model.name != self.model.name:
            stored["query_model"] = self.query_model.name
        if overrides.keys() & {"idf", "query_model"}:
            del stored["query_mode"]
        return stored | overrides

    def signature(self) -> str:
        """A short hash that is equal for encoders that give documents the same vectors."""
        settings = self.document_settings()
        if self.has_usual_windows:
            del settings["windows"]
        return digest(msgspec.to_builtins(settings))

    def differences(self, other: EncoderConfig) -> list[str]:
        """How `other` would encode documents differently, in words. Thresholds that either lacks are no difference."""
        ours, theirs = self.document_settings(), other.document_settings()
        changed = [key for key in ours if ours[key] != theirs.get(key, ours[key])]
        ours["model"] = f"{self.model.name} ({ours['model']})"
        theirs["model"] = f"{other.model.name} ({theirs['model']})"
        return [f"{key} is {ours[key]}, not {theirs[key]}" for key in changed]
