"""A real OpenSearch node on loopback, installed from conda-forge. It needs no Docker."""

import asyncio
import json
import logging
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import psutil
from filelock import FileLock
from platformdirs import site_cache_path

from splade_os.cache import cache_folder
from splade_os.cluster.cluster import Cluster
from splade_os.cluster.connection import connect
from splade_os.errors import ClusterError, InputError

log = logging.getLogger(__name__)

DEFAULT_VERSION = "3.5.0"
_START_SECONDS = 180
_STOP_SECONDS = 60


class _Running(msgspec.Struct):
    pid: int
    version: str


class Installation(NamedTuple):
    """Where a server and its Java lie."""

    home: Path
    java_home: Path
    program: str = "opensearch"


class LocalNode:
    """A node is known by its port. Each version on a port keeps data of its own.

    `settings` override those of opensearch.yml, and `java_options` those of jvm.options. A subclass
    can run another distribution by overriding `_install`, `_configure`, `_launcher` and `_check_ready`,
    and by setting the `credentials` that `connect` needs for it.
    """

    def __init__(self, port: int = 9200, settings: Mapping[str, Any] | None = None, java_options: Sequence[str] = ()):
        if sys.platform == "win32":
            raise InputError("The local node needs Linux or macOS. Use WSL, or docker-compose.yml.")
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.credentials: dict[str, Any] = {}
        self.settings = {
            "cluster.name": "splade-os-local",
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": 0,
            "cluster.routing.allocation.disk.threshold_enabled": False,
            **(settings or {}),
        }
        self.java_options = list(java_options)
        self.folder = root_folder() / "nodes" / str(port)
        self._state_file = self.folder / "node.json"

    def status(self) -> dict[str, Any]:
        """Whether the node is running, with its URL, version and data folder."""
        state = self._state()
        return {
            "running": self._process() is not None,
            "url": self.url,
            "version": state.version if state else None,
            "data": str(self.folder / state.version / "data") if state else None,
        }

    def start(self, version: str | None = None) -> None:
        """Without a version, the one that last ran on this port."""
        with lock(self.folder):
            state = self._state()
            version = version or (state.version if state else DEFAULT_VERSION)
            if not re.fullmatch(r"\d+\.\d+\.\d+", version):
                raise InputError(f"{version!r} is no version. Give one such as {DEFAULT_VERSION}.")
            if state and self._process():
                if state.version != version:
                    raise InputError(f"Version {state.version} runs on this port. Stop it, or use another --port.")
            elif is_taken(self.port):
                raise InputError(f"Another program uses port {self.port}. Choose another --port.")
            else:
                self._launch(self._install(version), version)
            self._wait_until_ready(version)

    def stop(self, delete_data: bool = False) -> None:
        """Stop the node. With `delete_data`, remove its indexes too."""
        if process := self._process():
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                deadline = time.monotonic() + _STOP_SECONDS
                while self._process() or is_taken(self.port):
                    if time.monotonic() > deadline:
                        process.kill()
                        break
                    time.sleep(0.1)
        if delete_data:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _state(self) -> _Running | None:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self._state_file.read_bytes(), type=_Running)
        return None

    def _process(self) -> psutil.Process | None:
        """Process ids are reused, so the command line must name this node's folder."""
        with suppress(psutil.Error):
            if (state := self._state()) and f"{self.folder}/" in " ".join(psutil.Process(state.pid).cmdline()):
                return psutil.Process(state.pid)
        return None

    def _install(self, version: str) -> Installation:
        return install(version)

    def _launcher(self, installation: Installation, work: Path) -> tuple[Path, dict[str, str]]:
        """The script that starts the node, and its environment."""
        return installation.home / "bin/opensearch", {
            "OPENSEARCH_JAVA_HOME": str(installation.java_home),
            "OPENSEARCH_JAVA_OPTS": os.environ.get("OPENSEARCH_JAVA_OPTS", ""),
            "OPENSEARCH_PATH_CONF": str(work / "config"),
            "OPENSEARCH_TMPDIR": str(work / "tmp"),
        }

    def _launch(self, installation: Installation, version: str) -> None:
        work = self.folder / version
        self._configure(installation, work)
        hand_over(work)
        script, environment = self._launcher(installation, work)
        log.info("Starting OpenSearch %s on %s.", version, self.url)
        with (self.folder / "console.log").open("wb") as console:
            process = subprocess.Popen(
                ["bash", script, f"-Epath.data={work}/data", f"-Epath.logs={work}/logs"],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=subprocess.STDOUT,
                cwd=work,
                env={"PATH": os.environ.get("PATH", os.defpath), **environment},
                start_new_session=True,
                **_unprivileged_account(),
            )
        self._state_file.write_bytes(msgspec.json.encode(_Running(process.pid, version)))

    def _configure(self, installation: Installation, work: Path) -> None:
        shutil.rmtree(work / "config", ignore_errors=True)
        shutil.copytree(installation.home / "config", work / "config")
        for name in ("data", "logs", "tmp"):
            (work / name).mkdir(exist_ok=True)
        # These options write under the installation, which all nodes share.
        options = (work / "config/jvm.options").read_text().splitlines()
        kept = [line for line in options if "logs/" not in line and "HeapDump" not in line]
        (work / "config/jvm.options").write_text("\n".join(kept + self.java_options))
        lines = [f"{key}: {json.dumps(value)}\n" for key, value in self.settings.items()]
        (work / f"config/{installation.program}.yml").write_text("".join(lines))

    def _check_ready(self) -> None:
        """Raises ClusterError until the node can be used."""
        cluster = Cluster(connect(self.url, **self.credentials))
        cluster.send("GET", "/_cluster/health", params={"wait_for_status": "yellow", "timeout": "5s"})

    def _wait_until_ready(self, version: str) -> None:
        started = time.monotonic()
        while time.monotonic() - started < _START_SECONDS:
            time.sleep(0.2)
            with suppress(ClusterError):
                self._check_ready()
                return
            if not self._process() and time.monotonic() - started > 2:
                break
        self.stop()
        console = self.folder / "console.log"
        tail = "\n".join(console.read_text(errors="replace").splitlines()[-5:])
        raise ClusterError(f"OpenSearch {version} did not start. The cause is in {console}, which ends:\n{tail}")


def is_taken(port: int) -> bool:
    """Whether a program listens on this loopback port."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False


def lock(folder: Path) -> FileLock:
    """A lock on a folder, shared among processes."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / "lock")


def install(version: str) -> Installation:
    """Install this version of OpenSearch from conda-forge, unless it is there already."""
    prefix = root_folder() / "opensearch" / version
    home = prefix / "libexec/opensearch"
    with lock(prefix.parent):
        if not (prefix / "installed").exists():
            log.info("Installing OpenSearch %s from conda-forge into %s (about 420 MB).", version, prefix)
            asyncio.run(_install_packages(version, prefix))
            for name in ("plugins", "logs", "extensions"):
                (home / name).mkdir(exist_ok=True)
            (prefix / "installed").touch()
    return Installation(home, prefix / "lib/jvm")


async def _install_packages(version: str, prefix: Path) -> None:
    import rattler

    try:
        # 2.19 does not start on newer Java.
        specs = [f"opensearch=={version}", "openjdk=21"]
        packages = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(packages, prefix, show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no base class
        raise ClusterError(
            f"Cannot install OpenSearch {version} from conda-forge ({str(error).strip()}). Check the network, "
            f"or try --version {DEFAULT_VERSION}."
        ) from error


def _unprivileged_account() -> dict[str, Any]:
    """OpenSearch refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def hand_over(folder: Path) -> None:
    """Lets the account that runs nodes write in a folder."""
    if account := _unprivileged_account():
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, account["user"], account["group"], follow_symlinks=False)


def root_folder() -> Path:
    """Root's own cache is usually closed to the account that runs the node; the system's is not."""
    folder = cache_folder()
    closed = any(path.exists() and not path.stat().st_mode & stat.S_IXOTH for path in [folder, *folder.parents])
    return site_cache_path("splade-os") if closed and os.geteuid() == 0 else folder
