"""Real servers: the one named by SPLADE_OS_TEST_URL, else containers, else local nodes."""

import os
import socket
from contextlib import contextmanager
from functools import cache

import docker

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.connection import connect
from splade_os.cluster.local import LocalNode

OPENSEARCH = ["3.5.0", "2.19.1"]
ELASTICSEARCH = ["elasticsearch:7.12.1", "elasticsearch:8.19.0", "elasticsearch:9.1.0"]


@cache
def has_docker():
    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


def matrix():
    if os.environ.get("SPLADE_OS_TEST_URL"):
        return ["given"]
    return OPENSEARCH + ELASTICSEARCH if has_docker() else OPENSEARCH


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def local_node(version=None):
    node = LocalNode(free_port())
    try:
        node.start(version)
        yield node
    finally:
        node.stop(delete_data=True)


@contextmanager
def container(name):
    from testcontainers.core.container import DockerContainer

    if name in ELASTICSEARCH:
        image = f"docker.elastic.co/elasticsearch/{name}"
        settings = {"xpack.security.enabled": "false", "ingest.geoip.downloader.enabled": "false"}
        settings = settings if ":7." not in name else {}
        settings["ES_JAVA_OPTS"] = "-Xms1g -Xmx1g"
    else:
        image = f"opensearchproject/opensearch:{name}"
        settings = {"DISABLE_SECURITY_PLUGIN": "true", "DISABLE_INSTALL_DEMO_CONFIG": "true"}
    port = free_port()
    running = DockerContainer(image).with_envs(**settings, **{"discovery.type": "single-node"})
    running.ports["9200"] = ("127.0.0.1", port)
    with running:
        url = f"http://127.0.0.1:{port}"
        Cluster(connect(url)).for_job().request("GET", "/_cluster/health", wait_for_status="yellow")
        yield url


@contextmanager
def server(name):
    if name == "given":
        yield os.environ["SPLADE_OS_TEST_URL"]
    elif has_docker():
        with container(name) as url:
            yield url
    else:
        with local_node(name) as node:
            yield node.url
