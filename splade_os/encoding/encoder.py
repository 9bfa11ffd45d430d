"""SpladeEncoder, which turns texts into sparse vectors. formula.py has the mathematics."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import msgspec

from splade_os.encoding.checkpoint.idf import read_idf
from splade_os.encoding.checkpoint.layout import Checkpoint, read_checkpoint
from splade_os.encoding.config import DEFAULT_MODEL, NO_PRUNING, QUERY_MODES, EncoderConfig, publishers_pruning
from splade_os.encoding.expansion import Expansion, trace
from splade_os.encoding.model import Model
from splade_os.encoding.runtime import Runtime
from splade_os.errors import InputError, ModelError
from splade_os.forks import delay_forks
from splade_os.formats.text.fields import WeightedText
from splade_os.pruning import Thresholds, pruned, rules_in
from splade_os.streams import chunks, overlapped
from splade_os.vectors import Vector, with_weighted_field

log = logging.getLogger(__name__)
Location = str | os.PathLike[str]

MAX_QUERY_CHARACTERS = 100_000
_DEFAULT_MAX_LENGTH = 256
_SHORTEST_WINDOW = 8
_CHUNK_TEXTS = 4096
_BYTES_WORTH_A_CHARACTER = 64
# A shorter job would end before preparing the fast path had paid for itself.
_CHUNKS_WORTH_PREPARING = 8
_QUERIES_WORTH_PREPARING = 800
_UNKNOWN_SHARE_TO_REPORT = 0.1


class SpladeEncoder:
    """Turns documents and queries into sparse vectors: maps from token to weight.

    Make one with `from_pretrained`. Threads may share it, and on the CPU it goes on working in a forked child.

    Attributes:
        config: Everything that decides its vectors.
    """

    def __init__(self, config: EncoderConfig, documents: Model, queries: Model, idf_file: Path | None):
        self.config = config
        self.document_model = documents
        self.query_model = queries
        self.idf_file = idf_file
        self._rules = config.rules
        self.prunes_by_default = False
        self._reported_unknown = False

    @classmethod
    @delay_forks()
    def from_pretrained(
        cls,
        model: Location = DEFAULT_MODEL,
        *,
        max_length: int | None = None,
        truncate: bool = False,
        prune: str | None = None,
        query_mode: str | None = None,
        query_model: Location | None = None,
        idf: Location | None = None,
        pooling: str | None = None,
        activation: str | None = None,
        revision: str | None = None,
        exact: bool = False,
        device: str | None = None,
        threads: int | None = None,
        trust_remote_code: bool = False,
    ) -> SpladeEncoder:
        """Load a checkpoint from the Hugging Face hub or a folder.

        Args:
            model: A hub id or a folder. By default OpenSearch's doc-v3-distill.
            max_length: Tokens in a window. By default 256, or the model's limit if that is lower.
            truncate: Encode only a text's first window. By default all its windows are encoded and pooled.
            prune: Drop a document's light terms: `frequent:X`, `top_k:N`, `max_ratio:X`, `abs_value:X`,
                `alpha_mass:X` or `none`.
                By default nothing is dropped, but doc-v3-distill uses its publisher's `max_ratio:0.1`.
            query_mode: `expand` runs the model on a query. `terms` gives each of its tokens the weight 1, and `idf`
                the weight in a table. By default the checkpoint decides.
            query_model: A separate checkpoint for queries, with the same vocabulary.
            idf: A JSON file that maps tokens to query weights. It makes `idf` the default query mode.
            pooling: `max` or `sum`. By default what the checkpoint records, else `max`.
            activation: `relu` for one logarithm or `log1p_relu` for two. By default the checkpoint decides.
            revision: A branch, tag or commit of `model` on the hub.
            exact: Compute in fp32 throughout. The default is faster, and is checked against fp32.
            device: `cpu`, `cuda`, `cuda:N` or `mps`. By default a GPU if there is one and the `torch` extra is
                installed, else the CPU.
            threads: How many CPU threads to use. By default, all that this process may use.
            trust_remote_code: Allow a checkpoint to run code of its own.

        Raises:
            InputError: A setting is not valid.
            ModelError: The checkpoint cannot be found or used.
            MissingExtraError: The checkpoint or the device needs the `torch` extra.
        """
        runtime = Runtime(exact, device, threads, trust_remote_code)
        rule = _pruning_rule(prune or publishers_pruning(os.fspath(model)))
        checkpoint = _with_head(read_checkpoint(model, revision), pooling, activation)
        if query_model:
            checkpoint = replace(checkpoint, queries=read_checkpoint(query_model).queries, query_mode="expand")
        documents = Model(checkpoint.documents, runtime)
        shared = checkpoint.queries == checkpoint.documents
        queries = documents if shared else Model(checkpoint.queries, runtime)
        if queries.tokenizer.fingerprint != documents.tokenizer.fingerprint:
            raise ModelError("The query and document models must share a vocabulary. Choose a matching pair.")
        idf_file = Path(idf).resolve() if idf else checkpoint.idf_file
        settings = {
            "model": documents.identify(),
            "pooling": documents.tower.pooling,
            "activation": documents.tower.activation,
            "max_length": _window_length(max_length, checkpoint),
            "truncate": truncate,
            "prune": rule,
            "query_mode": query_mode or ("idf" if idf else checkpoint.query_mode),
            "query_model": None if shared else queries.identify(),
            "idf": str(idf_file) if idf else None,
        }
        try:
            encoder = cls(msgspec.convert(settings, EncoderConfig), documents, queries, idf_file)
        except msgspec.ValidationError as error:
            raise InputError(f"Unusable encoder setting: {error}. See docs/models.md for the choices.") from error
        encoder.prunes_by_default = bool(rule and not prune)
        # A bad checkpoint is refused now, before anything is written.
        documents.check()
        encoder.encode_queries([])
        queries.check()
        return encoder

    @classmethod
    @delay_forks()
    def from_config(
        cls,
        config: EncoderConfig,
        *,
        exact: bool = False,
        device: str | None = None,
        threads: int | None = None,
        trust_remote_code: bool = False,
    ) -> SpladeEncoder:
        """Load the encoder that made stored vectors. No weights are read until a text needs them.

        Args:
            config: An encoder's `config`, as an index or a vector file stores it.
            exact: Compute in fp32 throughout. The default is faster, and is checked against fp32.
            device: `cpu`, `cuda`, `cuda:N` or `mps`. By default a GPU if there is one and the `torch` extra is
                installed, else the CPU.
            threads: How many CPU threads to use. By default, all that this process may use.
            trust_remote_code: Allow a checkpoint to run code of its own.
        """
        runtime = Runtime(exact, device, threads, trust_remote_code)
        checkpoint = read_checkpoint(config.model.name, config.model.revision)
        checkpoint = _with_head(checkpoint, config.pooling, config.activation)
        documents = queries = Model(checkpoint.documents, runtime, config.model)
        if other := config.query_model:
            queries = Model(read_checkpoint(other.name, other.revision).queries, runtime, other)
        return cls(config, documents, queries, Path(config.idf) if config.idf else checkpoint.idf_file)

    def with_pruning(self, prune: str | None, sample: Iterable[str] = ()) -> SpladeEncoder:
        """Return an encoder that shares this one's model, and prunes by another rule.

        Args:
            prune: A rule as `from_pretrained` takes it, or None to drop nothing.
            sample: For `frequent:X`, about 1,000 random documents. An index takes its own sample if there is none.
        """
        config = msgspec.structs.replace(self.config, prune=_pruning_rule(prune), thresholds=None)
        if config.lacks_thresholds and (texts := list(_strings(sample))):
            vectors = (pruned(each, config.rules[:-1]) for each in self.with_pruning(None).encode_documents(texts))
            config = msgspec.structs.replace(config, thresholds=Thresholds.of(list(vectors)))
        return self.with_config(config)

    def with_config(self, config: EncoderConfig) -> SpladeEncoder:
        """Return an encoder that shares this one's model, with other settings.

        Args:
            config: A `config` that names the same models.
        """
        return SpladeEncoder(config, self.document_model, self.query_model, self.idf_file)

    def prepare(self) -> None:
        """Load the model and build its fast CPU path now, unless that is cached. Large jobs do so by themselves."""
        self.document_model.backend.prepare()
        self.query_model.backend.prepare()

    def encode_documents(self, texts: Iterable[str]) -> list[Vector]:
        """Encode documents of any length.

        Args:
            texts: One string for each document.

        Returns:
            One vector for each text, in order. A text with no known token gives an empty one.
        """
        return [vector for _, vector in self.stream_documents(_strings(texts), lambda text: text)]

    def encode_queries(self, texts: Iterable[str], mode: str | None = None) -> list[Vector]:
        """Encode queries.

        Args:
            texts: One string for each query, of at most 100,000 characters.
            mode: `expand`, `terms` or `idf`. By default the encoder's `query_mode`.

        Returns:
            One vector for each text, in order. Queries are never pruned.
        """
        mode = mode or self.config.query_mode
        if mode not in QUERY_MODES:
            raise InputError(f"There is no query mode {mode!r}. Use one of {', '.join(QUERY_MODES)}.")
        with delay_forks():
            table = self._idf if mode == "idf" else None
        vectors: list[Vector] = []
        for chunk in chunks(map(_checked_query, _strings(texts)), _CHUNK_TEXTS):
            vectors += self._encode_query_chunk(chunk, mode, table, alone=not vectors)
        return vectors

    def expand_document(self, text: str) -> Expansion:
        """Show where a document's terms come from.

        Args:
            text: The document.

        Returns:
            Its terms, heaviest first, each with the words that produced it. A notebook displays it as a page.
        """
        return trace(self.document_model, self.config, text, self.encode_documents([text])[0])

    def expand_query(self, text: str, mode: str | None = None) -> Expansion:
        """Show where a query's terms come from.

        Args:
            text: The query.
            mode: As for `encode_queries`.

        Returns:
            Its terms, heaviest first, each with the words that produced it.
        """
        return trace(self.query_model, self.config, text, self.encode_queries([text], mode)[0])

    def stream_documents[T](
        self, items: Iterable[T], text: Callable[[T], str], size: Callable[[T], int] = lambda _: 0
    ) -> Iterator[tuple[T, Vector]]:
        """Encode a stream of any length in bounded memory.

        Args:
            items: Records of any kind. They are read only a little ahead of the results.
            text: Returns an item's text.
            size: Returns an item's size in bytes. Give it when items hold much more than their text.

        Yields:
            Each item with its vector, in order.
        """

        def cost(item: T) -> int:
            return len(text(item)) + size(item) // _BYTES_WORTH_A_CHARACTER

        def encode(chunk: list[T], alone: bool = False) -> Iterator[tuple[T, Vector]]:
            return zip(chunk, self._encode_chunk([text(item) for item in chunk], alone), strict=True)

        with delay_forks():
            chunk_characters = self.document_model.chunk_characters
        pending = chunks(items, _CHUNK_TEXTS, chunk_characters, cost)
        ahead = list(islice(pending, _CHUNKS_WORTH_PREPARING))
        characters = sum(len(text(item)) for chunk in ahead for item in chunk)
        if characters > (_CHUNKS_WORTH_PREPARING - 1) * chunk_characters:
            self.document_model.runtime.warn_of_unused_gpu()
            self.document_model.backend.prepare()
        if len(ahead) == 1:
            yield from encode(ahead.pop(), alone=True)
        # Two at a time: one is tokenised or turned into maps while the other has the hardware.
        for encoded in overlapped(encode, chain(_emptying(ahead), pending), 2):
            yield from encoded

    @delay_forks()
    def _encode_query_chunk(self, texts: list[str], mode: str, table: Vector | None, alone: bool) -> list[Vector]:
        ids = self.query_model.tokenizer.ids(texts)
        self._report_unknown(ids, "query")
        if mode != "expand":
            return [self._own_tokens(row, table) for row in ids]
        if len(texts) > _QUERIES_WORTH_PREPARING:
            self.query_model.backend.prepare()
        return self.query_model.expand(self._truncated(ids), self.config, alone)

    @delay_forks()
    def _encode_chunk(self, texts: list[str], alone: bool) -> list[Vector]:
        parts = [(at, *part) for at, text in enumerate(texts) if isinstance(text, WeightedText) for part in text.parts]
        # Each passage of a document brings the same title.
        distinct = list(dict.fromkeys(text for _, text, _ in parts))
        ids = self.document_model.tokenizer.ids([*texts, *distinct])
        if not self._reported_unknown:
            self._reported_unknown = self._report_unknown(ids, "document")
        vectors = self.document_model.expand(self._truncated(ids), self.config, alone)
        part_vectors = dict(zip(distinct, vectors[len(texts) :], strict=True))
        for at, text, weight in parts:
            vectors[at] = with_weighted_field(vectors[at], part_vectors[text], weight)
        del vectors[len(texts) :]
        return [pruned(vector, self._rules) for vector in vectors]

    def _truncated(self, texts: list[list[int]]) -> list[list[int]]:
        room = self.document_model.tokenizer.room(self.config.max_length)
        return [ids[:room] for ids in texts] if self.config.truncate else texts

    def _own_tokens(self, ids: list[int], table: Vector | None) -> Vector:
        tokenizer = self.query_model.tokenizer
        tokens = [tokenizer.tokens[i] for i in ids if i not in tokenizer.special_ids]
        if table is None:
            return dict.fromkeys(tokens, 1.0)
        return {token: table[token] for token in tokens if table.get(token, 0) > 0}

    @cached_property
    def _idf(self) -> Vector:
        if self.idf_file is None:
            raise ModelError(
                f"{self.config.model.name} has no IDF table. Give --idf FILE to index or switch, "
                "or use --query-mode terms or expand."
            )
        return read_idf(self.idf_file, self.query_model.tokenizer.tokens)

    def _report_unknown(self, texts: list[list[int]], kind: str) -> bool:
        share = self.document_model.tokenizer.unknown_share(texts)
        if share >= _UNKNOWN_SHARE_TO_REPORT:
            log.warning(
                "%.0f%% of the %s tokens are outside the model's vocabulary and cannot match anything. "
                "Use a model for that language, or BM25.",
                100 * share,
                kind,
            )
        return share >= _UNKNOWN_SHARE_TO_REPORT


def _pruning_rule(text: str | None) -> str | None:
    return None if not text or text.strip().lower() == NO_PRUNING else ",".join(map(str, rules_in(text)))


def _with_head(checkpoint: Checkpoint, pooling: str | None, activation: str | None) -> Checkpoint:
    tower = checkpoint.documents
    changed = replace(tower, pooling=pooling or tower.pooling, activation=activation or tower.activation)
    queries = changed if checkpoint.queries == tower else checkpoint.queries
    return replace(checkpoint, documents=changed, queries=queries)


def _window_length(max_length: int | None, checkpoint: Checkpoint) -> int:
    longest = min(checkpoint.documents.longest_input, checkpoint.queries.longest_input)
    if max_length is not None and not _SHORTEST_WINDOW <= max_length <= longest:
        raise InputError(
            f"max_length must be from {_SHORTEST_WINDOW} to {longest} for this model, not {max_length}. "
            "Longer documents are covered by several windows."
        )
    return max_length or min(_DEFAULT_MAX_LENGTH, longest)


def _emptying[T](items: list[T]) -> Iterator[T]:
    while items:
        yield items.pop(0)


def _strings(texts: Iterable[str]) -> Iterator[str]:
    if isinstance(texts, str):
        raise InputError("Expected a list of texts, but got one string. Wrap it in a list.")
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"Text {position} is {type(text).__name__}, not a string. Use '' for no text.")
        yield text


def _checked_query(text: str) -> str:
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(f"A query may have {MAX_QUERY_CHARACTERS:,} characters, not {len(text):,}. Shorten it.")
    return text
