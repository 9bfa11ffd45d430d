"""Disjoint and complete parts of a job, by a hash of the id that is the same on every machine."""

import hashlib
import math
import re
from dataclasses import dataclass, replace

from splade_os.errors import InputError


@dataclass(frozen=True)
class Slice:
    """Part `index` of a job that is cut into `count` parts.

    `inner` divides the part further, such as among one machine's GPUs. It has no effect on the other parts.
    """

    index: int = 0
    count: int = 1
    inner: Slice | None = None

    @classmethod
    def parse(cls, text: str | Slice | None) -> Slice:
        """Read `I/N`. N/N is 0/N, so that counting from 0 and counting from 1 both cover everything."""
        if not isinstance(text, str):
            return text or cls()
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or not 0 < int(match[2]) >= int(match[1]):
            raise InputError(f"A slice is I/N, with I from 0 to N-1 or from 1 to N, not {text!r}.")
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def share_of(self, total: int | None) -> int | None:
        """Estimate how many of `total` records fall in this slice."""
        return total and total // self.count

    def holds(self, key: str) -> bool:
        """Whether the record with the id `key` belongs to this slice."""
        if self.count == 1 and not self.inner:
            return True
        value = int.from_bytes(hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest())
        rest, index = divmod(value, self.count)
        return index == self.index and (not self.inner or rest % self.inner.count == self.inner.index)

    def split(self, parts: int) -> list[Slice]:
        """Divide this slice among `parts` workers."""
        inner = [Slice(index, parts) for index in range(parts)]
        return inner if self.count == 1 else [replace(self, inner=each) for each in inner]

    def of_shards(self, shards: int) -> tuple[range, Slice]:
        """Return the shards to read, and the part of their documents to keep. Whole shards are used where possible."""
        groups = math.gcd(self.count, shards)
        return range(self.index % groups, shards, groups), Slice(self.index // groups, self.count // groups, self.inner)
