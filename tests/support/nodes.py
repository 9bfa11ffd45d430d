"""Local nodes for tests: cheap to start, and made to be killed."""

import shutil
from contextlib import suppress

import psutil

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.connection import connect
from splade_os.cluster.local import LocalNode, hand_over
from splade_os.errors import ClusterError

# A short-lived node never earns back the optimising compiler, a concurrent collector or a pre-touched heap.
_CHEAP_JAVA = [
    "-XX:TieredStopAtLevel=1",
    "-XX:ReservedCodeCacheSize=128m",
    "-XX:-UseG1GC",
    "-XX:+UseSerialGC",
    "-XX:-AlwaysPreTouch",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
]
# The serial collector leaves garbage until the heap is full, which this breaker would take for pressure.
_CHEAP_SETTINGS = {"indices.breaker.total.use_real_memory": False}
_FAST_FAULT_DETECTION = {
    f"cluster.fault_detection.{check}_check.{key}": value
    for check in ("leader", "follower")
    for key, value in {"interval": "500ms", "timeout": "2s", "retry_count": 2}.items()
}


class Node(LocalNode):
    """`cheap=False` keeps the JVM as its makers set it, for measuring."""

    heap = "1g"

    def __init__(self, port, version=None, settings=None, cheap=True):
        super().__init__(port, settings, [f"-Xms{self.heap}", f"-Xmx{self.heap}"])
        if cheap:
            self.settings = _CHEAP_SETTINGS | self.settings
            self.java_options += _CHEAP_JAVA
        self.version = version

    @property
    def pid(self):
        """The JVM's. It changes with each start."""
        return self._state().pid

    def keep_snapshots_in(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        hand_over(folder)
        self.settings["path.repo"] = str(folder)

    def start(self, version=None):
        # A JVM that was just killed holds its ports for a moment.
        if self._state():
            with suppress(psutil.Error):
                psutil.Process(self.pid).wait(3)
        try:
            super().start(version or self.version)
        except ClusterError as error:
            # The folder is about to be discarded.
            with suppress(OSError):
                error.add_note((self.folder / "console.log").read_text(errors="replace")[-8000:])
            raise

    def stop(self, delete_data=False):
        # A suspended JVM would not see the request to end.
        with suppress(psutil.NoSuchProcess):
            if process := self._process():
                process.resume()
        super().stop(delete_data)

    def kill(self):
        if process := self._process():
            with suppress(psutil.NoSuchProcess):
                for each in [*process.children(recursive=True), process]:
                    each.kill()
                process.wait()

    def discard(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class Member(Node):
    """One node of a cluster. `transport_ports` has the port of every member, by name."""

    heap = "512m"

    def __init__(self, port, version, name, transport_ports):
        settings = {
            "node.name": name,
            "transport.port": transport_ports[name],
            "discovery.type": "zen",
            "discovery.seed_hosts": [f"127.0.0.1:{each}" for each in transport_ports.values()],
            "discovery.find_peers_interval": "200ms",
            "discovery.initial_state_timeout": "10s",
            "cluster.initial_cluster_manager_nodes": list(transport_ports),
        }
        super().__init__(port, version, settings | _FAST_FAULT_DETECTION)
        self.name = name

    def _check_ready(self):
        """It answers once it has joined, or has given up waiting. Health may depend on members that are down."""
        Cluster(connect(self.url)).send("GET", "/")
