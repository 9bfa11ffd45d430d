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
def server(name):
    if name == "given":
        yield os.environ["SPLADE_OS_TEST_URL"]
    elif has_docker():
        with container(name) as url:
            yield url
    else:
        with local_node(name) as node:
            yield node.url
