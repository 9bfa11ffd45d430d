"""A real OpenSearch node on loopback, installed from conda-forge. It needs no Docker."""

import asyncio
import logging
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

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


class LocalNode:
    """A node is known by its port. Each version on a port keeps data of its own."""

    def __init__(self, port: int = 9200):
        if sys.platform == "win32":
            raise InputError("The local node needs Linux or macOS. Use WSL, or docker-compose.yml.")
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._root = _root_folder()
        self.folder = self._root / "nodes" / str(port)
        self._state_file = self.folder / "node.json"

    def status(self) -> dict[str, Any]:
        state = self._state()
        return {
            "running": self._process() is not None,
            "url": self.url,
            "version": state.version if state else None,
            "data": str(self.folder / state.version / "data") if state else None,
        }

    def start(self, version: str | None = None) -> None:
        """Without a version, the one that last ran on this port."""
        with self._lock(self.folder):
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

    def _lock(self, folder: Path) -> FileLock:
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / "lock")

    def _install(self, version: str) -> Path:
        prefix = self._root / "opensearch" / version
        with self._lock(prefix.parent):
            if not (prefix / "installed").exists():
                log.info("Installing OpenSearch %s from conda-forge into %s (about 420 MB).", version, prefix)
                asyncio.run(_install_packages(version, prefix))
                for name in ("plugins", "logs", "extensions"):
                    (prefix / "libexec/opensearch" / name).mkdir(exist_ok=True)
                (prefix / "installed").touch()
        return prefix

    def _launch(self, prefix: Path, version: str) -> None:
        home, work = prefix / "libexec/opensearch", self.folder / version
        self._configure(home, work)
        account = _unprivileged_account()
        if account:
            for path in [work, *work.rglob("*")]:
                os.chown(path, account["user"], account["group"], follow_symlinks=False)
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "OPENSEARCH_JAVA_HOME": str(prefix / "lib/jvm"),
            "OPENSEARCH_JAVA_OPTS": os.environ.get("OPENSEARCH_JAVA_OPTS", ""),
            "OPENSEARCH_PATH_CONF": str(work / "config"),
            "OPENSEARCH_TMPDIR": str(work / "tmp"),
        }
        log.info("Starting OpenSearch %s on %s.", version, self.url)
        with (self.folder / "console.log").open("wb") as console:
            process = subprocess.Popen(
                ["bash", home / "bin/opensearch", f"-Epath.data={work}/data", f"-Epath.logs={work}/logs"],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=subprocess.STDOUT,
                cwd=work,
                env=environment,
                start_new_session=True,
                **account,
            )
        self._state_file.write_bytes(msgspec.json.encode(_Running(process.pid, version)))

    def _configure(self, home: Path, work: Path) -> None:
        shutil.rmtree(work / "config", ignore_errors=True)
        shutil.copytree(home / "config", work / "config")
        for name in ("data", "logs", "tmp"):
            (work / name).mkdir(exist_ok=True)
        # These options write under the installation, which all nodes share.
        options = (home / "config/jvm.options").read_text().splitlines()
        kept = [line for line in options if "logs/" not in line and "HeapDump" not in line]
        (work / "config/jvm.options").write_text("\n".join(kept))
        (work / "config/opensearch.yml").write_text(
            "cluster.name: splade-os-local\n"
            "discovery.type: single-node\n"
            "network.host: 127.0.0.1\n"
            f"http.port: {self.port}\n"
            "transport.port: 0\n"
            "cluster.routing.allocation.disk.threshold_enabled: false\n"
        )

    def _wait_until_ready(self, version: str) -> None:
        cluster = Cluster(connect(self.url))
        started = time.monotonic()
        while time.monotonic() - started < _START_SECONDS:
            time.sleep(0.2)
            with suppress(ClusterError):
                cluster.send("GET", "/_cluster/health", wait_for_status="yellow", timeout="5s")
                return
            if not self._process() and time.monotonic() - started > 2:
                break
        self.stop()
        console = self.folder / "console.log"
        tail = "\n".join(console.read_text(errors="replace").splitlines()[-5:])
        raise ClusterError(f"OpenSearch {version} did not start. The cause is in {console}, which ends:\n{tail}")


def is_taken(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False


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


def _root_folder() -> Path:
    """Root's own cache is usually closed to the account that runs the node; the system's is not."""
    folder = cache_folder()
    closed = any(path.exists() and not path.stat().st_mode & stat.S_IXOTH for path in [folder, *folder.parents])
    return site_cache_path("splade-os") if closed and os.geteuid() == 0 else folder
