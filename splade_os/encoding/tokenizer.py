"""Text to token ids and windows, without torch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import tokenizers

from splade_os.encoding.checkpoint.files import digest
from splade_os.encoding.checkpoint.layout import Tower
from splade_os.errors import ModelError, SpladeError
from splade_os.extras import require_extra
from splade_os.forks import is_inherited
from splade_os.vectors import ESCAPED_DOT


class Tokenizer:
    """A model's tokenizer, and the cutting of long texts into windows."""

    def __init__(self, tower: Tower, trust_remote_code: bool = False):
        self._backend = _load(tower, trust_remote_code)
        self._backend.no_padding()
        self._backend.no_truncation()
        # "[SEP]" typed in a text is text, not a separator.
        self._backend.encode_special_tokens = True
        added = self._backend.get_added_tokens_decoder()
        unknown = {self._backend.token_to_id(token) for token in ("[UNK]", "<unk>")} - {None}
        self.unknown_id: int | None = min(unknown, default=None)
        framed = self._backend.encode("a")
        first, last = framed.sequence_ids.index(0), framed.sequence_ids[::-1].index(0)
        self.prefix, self._suffix = framed.ids[:first], framed.ids[len(framed) - last :]
        self.special_ids = {i for i, token in added.items() if token.special}
        self.special_ids |= {*unknown, *self.prefix, *self._suffix}
        if ESCAPED_DOT in "\n".join(self.tokens):
            raise ModelError(
                f"The vocabulary of {tower.files.name} has a token with {ESCAPED_DOT!r} in it, which stands "
                "for a dot in the index. Choose another model."
            )

    @cached_property
    def tokens(self) -> list[str]:
        """The token of each id."""
        return [self._backend.id_to_token(i) or "" for i in range(self._backend.get_vocab_size())]

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the vocabulary."""
        return digest(self.tokens)

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """The token ids of each text, without special tokens."""
        texts = [_valid(text) for text in texts]
        # Batches run on the library's one thread pool, which a forked child can neither use nor restart.
        if len(texts) == 1 or is_inherited("tokenizers"):
            return [self._backend.encode(text, add_special_tokens=False).ids for text in texts]
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def room(self, max_length: int) -> int:
        """How many of a text's tokens fit in one window."""
        return max_length - len(self.prefix) - len(self._suffix)

    def windows(self, ids: list[int], max_length: int, overlap_share: float = 0) -> list[list[int]]:
        """Overlapping model inputs that cover `ids`. A text with no known token has none."""
        if all(i == self.unknown_id for i in ids):
            return []
        return [self.framed(ids[span]) for span in self.window_spans(len(ids), max_length, overlap_share)]

    def window_spans(self, tokens: int, max_length: int, overlap_share: float) -> list[slice]:
        """Which of a text's tokens each window holds. Neighbours overlap by this share of a window."""
        room, overlap = self.room(max_length), int(max_length * overlap_share)
        return [slice(start, start + room) for start in range(0, max(tokens - overlap, 1), room - overlap)]

    def framed(self, ids: list[int]) -> list[int]:
        """`ids` between the model's special tokens, such as [CLS] and [SEP]."""
        return self.prefix + ids + self._suffix

    def unknown_share(self, texts: list[list[int]]) -> float:
        """The share of these tokens that are outside the vocabulary."""
        unknown = 0 if self.unknown_id is None else sum(ids.count(self.unknown_id) for ids in texts)
        return unknown / max(sum(map(len, texts)), 1)

    def id_of(self, token: str) -> int | None:
        """A token's id, or None if the vocabulary lacks it."""
        return self._backend.token_to_id(token)

    def words(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Token ids, and for each the character range of its whole word."""
        encoding = self._backend.encode(_valid(text), add_special_tokens=False)
        ranges: dict[int, tuple[int, int]] = {}
        for word, (start, end) in zip(encoding.word_ids, encoding.offsets, strict=True):
            ranges[word] = (ranges.get(word, (start, end))[0], end)
        return encoding.ids, [ranges[word] for word in encoding.word_ids]

    def readable(self, token: str) -> str:
        """A token as shown to a reader. A piece that continues a word gets a leading ellipsis."""
        if self._backend.decoder is None:
            return token
        decoded = self._backend.decoder.decode(["a", token])[1:]
        return f"…{decoded}" if decoded[:1].isalnum() else decoded.strip() or token


def _valid(text: str) -> str:
    """A lone surrogate is valid JSON, but not valid UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _load(tower: Tower, trust_remote_code: bool) -> Any:
    files, folder = tower.files, tower.folder
    complete = files.find(folder, "tokenizer.json")
    try:
        if complete:
            return tokenizers.Tokenizer.from_file(str(complete))
        config = files.json(folder, "tokenizer_config.json") or {}
        kind = config.get("tokenizer_class") or tower.config.get("model_type", "")
        is_bert = kind.lower().removesuffix("fast").removesuffix("tokenizer") in ("bert", "distilbert")
        if is_bert and (vocabulary := files.find(folder, "vocab.txt")):
            word_pieces = tokenizers.BertWordPieceTokenizer(
                str(vocabulary),
                lowercase=config.get("do_lower_case", True),
                strip_accents=config.get("strip_accents"),
                handle_chinese_chars=config.get("tokenize_chinese_chars", True),
            )
            return tokenizers.Tokenizer.from_str(word_pieces.to_str())
        require_extra("torch", f"{files.name} has no tokenizer.json, so reading its tokenizer")
        from transformers import AutoTokenizer

        loaded = AutoTokenizer.from_pretrained(
            files.name, revision=files.revision, subfolder=folder, trust_remote_code=trust_remote_code
        )
        if len(loaded) <= len(loaded.all_special_ids):
            raise FileNotFoundError("it has no vocabulary file")
        return loaded.backend_tokenizer
    except SpladeError:
        raise
    except Exception as error:  # tokenizers raises plain Exception
        raise ModelError(
            f"Cannot load the tokenizer of {files.name} ({error}). Save it into the checkpoint again."
        ) from error
