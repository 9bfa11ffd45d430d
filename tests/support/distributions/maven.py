"""Fetching artifacts with Maven, and keeping what is assembled from them."""

import hashlib
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import SkipTest

from splade_os.cluster.local import lock, root_folder


class Unavailable(SkipTest):
    """A server's parts cannot be had. A test that needs it is skipped with this reason."""


def assembled(name, artifacts, assemble):
    """The folder that `assemble(folder, files)` made, once, from artifacts given as group:id:version[:type]."""
    digest = hashlib.sha256(" ".join(artifacts).encode()).hexdigest()[:8]
    home = root_folder() / "assembled" / f"{name}-{digest}"
    with lock(home.parent):
        if not home.exists():
            with TemporaryDirectory(dir=home.parent) as scratch:
                files = {artifact: _fetch(artifact, Path(scratch)) for artifact in artifacts}
                assemble(Path(scratch, "home"), files)
                Path(scratch, "home").rename(home)
    return home


def _fetch(artifact, scratch):
    if not shutil.which("mvn"):
        raise Unavailable("Maven (mvn) is not on the PATH.")
    folder = scratch / artifact.replace(":", "_")
    command = ["mvn", "--batch-mode", "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}"]
    result = subprocess.run(command, cwd=scratch, capture_output=True, text=True, timeout=900, check=False)
    if result.returncode:
        errors = [line for line in result.stdout.splitlines() if "[ERROR]" in line]
        raise Unavailable(f"Maven could not fetch {artifact}: {errors[0] if errors else result.stderr.strip()}")
    (file,) = folder.iterdir()
    return file
