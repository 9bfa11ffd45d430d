"""Ready vectors that are keyed by token id, or given as `indices` and `values`."""

from collections.abc import Callable, Mapping, Sized
from typing import Any

from splade_os.encoding.tokenizer import Tokenizer
from splade_os.errors import InputError

KEY_KINDS = ("tokens", "ids")


class KeyReader:
    """Reads vectors whose keys may be tokens or token ids.

    Numbers such as 2020 are tokens too. A vector with only such keys is read in the same way as the one before it.

    Args:
        tokenizer: Loads the model's tokenizer, if it turns out to be needed.
        kind: `tokens` or `ids`, if known.
        presumed: How to read an ambiguous first vector. By default it is refused.
    """

    def __init__(self, tokenizer: Callable[[], Tokenizer], kind: str | None = None, presumed: str | None = None):
        if kind not in (None, *KEY_KINDS):
            raise InputError(f"A vector's keys are tokens or ids, not {kind!r}.")
        self._tokenizer, self._declared, self._last = tokenizer, kind, presumed

    def by_token(self, vector: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """The vector with tokens as its keys."""
        if not isinstance(vector, Mapping) or not vector:
            return vector
        if vector.keys() == {"indices", "values"} and isinstance(vector["indices"], Sized):
            vector = _paired(vector["indices"], vector["values"])
        elif (self._declared or self._detect(vector)) == "tokens":
            return vector
        tokens = self._tokenizer().tokens
        if odd := [key for key in vector if not _is_number(key) or int(key) >= len(tokens)]:
            raise InputError(f"The model's vocabulary has no token id {odd[0]!r:.40}. Check --model and --vector-keys.")
        return {tokens[int(key)]: weight for key, weight in vector.items()}

    def _detect(self, vector: Mapping[Any, Any]) -> str:
        if not all(map(_is_number, vector)):
            self._last = "tokens"
        elif not all(isinstance(key, str) and self._tokenizer().id_of(key) is not None for key in vector):
            self._last = "ids"
        if self._last is None:
            raise InputError("This vector's keys could be tokens or token ids. Give --vector-keys tokens or ids.")
        return self._last


def _paired(indices: Any, values: Any) -> dict[Any, Any]:
    are_lists = all(isinstance(each, Sized) and not isinstance(each, str | Mapping) for each in (indices, values))
    if not are_lists or not len(values) == len(indices) == len(set(map(str, indices))):
        raise InputError("A vector needs as many values as indices, and each index once. Correct it.")
    return dict(zip(map(str, indices), values, strict=True))


def _is_number(key: Any) -> bool:
    return (text := str(key)).isdecimal() and len(text) < 10
