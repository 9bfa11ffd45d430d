"""Ready vectors that are keyed by token id."""

from collections.abc import Callable, Mapping
from typing import Any

from splade_os.encoding.tokenizer import Tokenizer
from splade_os.errors import InputError

KEY_KINDS = ("tokens", "ids")


class KeyReader:
    """Numbers such as 2020 are tokens too. A vector with only such keys is read as those before it were."""

    def __init__(self, tokenizer: Callable[[], Tokenizer], given: str | None = None, presumed: str | None = None):
        if given not in (None, *KEY_KINDS):
            raise InputError(f"A vector's keys are tokens or ids, not {given!r}.")
        self._tokenizer, self._given, self._last = tokenizer, given, presumed

    def by_token(self, vector: Mapping[Any, Any]) -> Mapping[Any, Any]:
        if not isinstance(vector, Mapping) or not vector or (self._given or self._kind(vector)) == "tokens":
            return vector
        tokens = self._tokenizer().tokens
        if odd := [key for key in vector if not _is_number(key) or int(key) >= len(tokens)]:
            raise InputError(f"The model's vocabulary has no token id {odd[0]!r:.40}. Check --model and --vector-keys.")
        return {tokens[int(key)]: weight for key, weight in vector.items()}

    def _kind(self, vector: Mapping[Any, Any]) -> str:
        if not all(map(_is_number, vector)):
            self._last = "tokens"
        elif not all(isinstance(key, str) and self._tokenizer().id_of(key) is not None for key in vector):
            self._last = "ids"
        if self._last is None:
            raise InputError("This vector's keys could be tokens or token ids. Give --vector-keys tokens or ids.")
        return self._last


def _is_number(key: Any) -> bool:
    return (text := str(key)).isdecimal() and len(text) < 10
