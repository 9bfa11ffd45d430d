"""Real servers: the one named by SPLADE_OS_TEST_URL, else containers, else local nodes.

SPLADE_OS_TEST_SERVERS narrows or widens the matrix to the names that it lists, with commas between.
"""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache

import docker

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.connection import connect
from tests.support.distributions.elasticsearch import ElasticsearchNode
from tests.support.distributions.opensearch import PluginNode
from tests.support.distributions.secured import SecuredNode
from tests.support.nodes import Member, Node

OPENSEARCH = ["3.5.0", "2.19.1"]
ELASTICSEARCH = ["elasticsearch:7.12.1", "elasticsearch:8.19.0", "elasticsearch:9.1.0"]
# These need Maven. The bare ones have no `rank_features`.
ASSEMBLED = {
    "2.19.1-full": (SecuredNode, "2.19.1"),
    "3.5.0-full": (SecuredNode, "3.5.0"),
    "3.5.0-knn": (PluginNode, "3.5.0"),
    "elasticsearch:7.17.29": (ElasticsearchNode, "7.17.29"),
    "elasticsearch:8.19.0-bare": (ElasticsearchNode, "8.19.0"),
    "elasticsearch:9.2.0-bare": (ElasticsearchNode, "9.2.0"),
}


@dataclass(frozen=True)
class Server:
    url: str
    credentials: dict = field(default_factory=dict, repr=False)

    @property
    def connection(self):
        """The keyword arguments of `connect`. On a secured server they are the admin's."""
        return {"url": self.url, **self.credentials}


@cache
def has_docker():
    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException, OSError:
        return False


def matrix():
    if os.environ.get("SPLADE_OS_TEST_URL"):
        return ["given"]
    if names := os.environ.get("SPLADE_OS_TEST_SERVERS"):
        return names.split(",")
    return OPENSEARCH + ELASTICSEARCH if has_docker() else OPENSEARCH


@cache
def modules(url):
    nodes = connect(url).nodes.info(metric="plugins")["nodes"].values()
    return {module["name"] for node in nodes for module in node["modules"]}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_port():
    return free_ports(1)[0]


@contextmanager
def _started(*nodes):
    """The nodes share one `path.repo`, so an `fs` snapshot repository can have a relative location."""
    with ExitStack() as stack:
        for node in nodes:
            stack.callback(node.discard)
            node.keep_snapshots_in(nodes[0].folder / "snapshots")
        with ThreadPoolExecutor(len(nodes)) as pool:
            list(pool.map(lambda node: node.start(), nodes))
        yield


@contextmanager
def local_node(version=None, settings=None):
    node = Node(free_port(), version, settings)
    with _started(node):
        yield node


@contextmanager
def local_cluster(size=3, version=None):
    """Yields the nodes of one cluster. Each holds data and can be elected."""
    ports = free_ports(2 * size)
    transport_ports = {f"node-{number}": port for number, port in enumerate(ports[size:])}
    nodes = [Member(port, version, name, transport_ports) for port, name in zip(ports, transport_ports, strict=False)]
    with _started(*nodes):
        Cluster(connect(nodes[0].url)).for_job().request(
            "GET", "/_cluster/health", params={"wait_for_nodes": size, "timeout": "25s"}
        )
        yield nodes


@contextmanager
def _running(image, settings, inner_port, ready, network=None, alias=None):
    from testcontainers.core.container import DockerContainer

    port, running = free_port(), DockerContainer(image).with_envs(**settings)
    running.ports[str(inner_port)] = ("127.0.0.1", port)
    if network:
        running.with_network(network).with_network_aliases(alias)
    with running:
        url = f"http://127.0.0.1:{port}"
        Cluster(connect(url)).for_job().request("GET", ready)
        yield url


def container(name, network=None):
    settings = {"discovery.type": "single-node"}
    if name in ELASTICSEARCH:
        image = f"docker.elastic.co/elasticsearch/{name}"
        settings |= {"xpack.security.enabled": "false", "ES_JAVA_OPTS": "-Xms1g -Xmx1g"}
        settings |= {} if ":7." in name else {"ingest.geoip.downloader.enabled": "false"}
    else:
        image = f"opensearchproject/opensearch:{name}"
        settings |= {"DISABLE_SECURITY_PLUGIN": "true", "DISABLE_INSTALL_DEMO_CONFIG": "true"}
    return _running(image, settings, 9200, "/_cluster/health", network, "opensearch")


def dashboards_container(version, network):
    settings = {"OPENSEARCH_HOSTS": '["http://opensearch:9200"]', "DISABLE_SECURITY_DASHBOARDS_PLUGIN": "true"}
    image = f"opensearchproject/opensearch-dashboards:{version}"
    return _running(image, settings, 5601, "/api/status", network, "dashboards")


@contextmanager
def running(name, **options):
    """Yields a `Server`. A local one takes the `settings` and `cheap` options of `Node`."""
    if name == "given":
        yield Server(os.environ["SPLADE_OS_TEST_URL"])
    elif name not in ASSEMBLED and not options and has_docker():
        with container(name) as url:
            yield Server(url)
    else:
        kind, version = ASSEMBLED.get(name, (Node, name))
        node = kind(free_port(), version, **options)
        with _started(node):
            yield Server(node.url, node.credentials)


@contextmanager
def server(name):
    with running(name) as started:
        yield started.url
