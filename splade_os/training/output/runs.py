"""A run's folder: it resumes the same work, and never overwrites any other."""

import shutil
from pathlib import Path
from typing import Any

import msgspec

from splade_os.encoding.checkpoint.files import digest, read_json
from splade_os.errors import InputError
from splade_os.formats.files import create

WORK = "work"


class RunFolder:
    """The output folder of a run, which is identified by a digest of its `inputs`.

    Unfinished work lies in `work/NAME`. `NAME.json` is written last, and marks the run as finished.
    """

    def __init__(self, folder: Path, name: str, inputs: Any):
        self.path = folder
        self.work = folder / WORK / name
        self._record, self._identity = folder / f"{name}.json", digest(inputs)
        self._claim = self.work / f"{self._identity}.run"

    def finished(self) -> dict[str, Any] | None:
        """Return the record of this run if it has finished, else None."""
        record = read_json(self._record) if self._record.is_file() else None
        return record if isinstance(record, dict) and record.get("run") == self._identity else None

    def claim(self) -> None:
        """Take the folder for this run. Refuses one that holds other files, or another run's unfinished work."""
        if self._claim.exists():
            return
        if self.path.exists() and (not self.path.is_dir() or any(each.name != WORK for each in self.path.iterdir())):
            # An index may depend on a model that lies there.
            raise InputError(f"{self.path} already holds something else. Give -o a new or empty folder.")
        if any(each.suffix != ".run" for each in self.work.glob("*")):
            raise InputError(
                f"{self.path} holds an unfinished run with other inputs or settings. Repeat its command to resume "
                "it, or else delete the folder or give -o another."
            )
        self.work.mkdir(parents=True, exist_ok=True)
        for earlier in set(self.work.glob("*.run")) - {self._claim}:
            earlier.unlink(missing_ok=True)
        self._claim.touch()

    def finish(self, record: dict[str, Any]) -> dict[str, Any]:
        """Write the record, delete the work files, and return the record as stored."""
        with create(self._record) as file:
            file.write(msgspec.json.format(msgspec.json.encode({**record, "run": self._identity})))
        shutil.rmtree(self.work)
        if not any(self.work.parent.iterdir()):
            self.work.parent.rmdir()
        return read_json(self._record)
