import socket

import psutil
import pytest

from splade_os import connect
from splade_os.cluster.local import LocalNode
from tests.support.servers import free_port


@pytest.mark.server
def test_the_node_is_on_loopback_and_keeps_its_data(cli):
    port = free_port()
    try:
        client = connect(cli("local", "start", "--port", port, "--json")["url"])
        client.index(index="kept", id="1", body={"text": "cats"})
        sockets = LocalNode(port)._process().net_connections()
        assert all(each.laddr.ip.endswith("127.0.0.1") for each in sockets if each.status == psutil.CONN_LISTEN)
        assert "runs on this port" in cli("local", "start", "--port", port, "--version", "2.19.1", status=1)
        assert not cli("local", "stop", "--port", port, "--json")["running"]
        assert "local start" in cli("status", "kept", "--url", f"127.0.0.1:{port}", status=1)
        cli("local", "start", "--port", port)
        assert client.get(index="kept", id="1")["_source"] == {"text": "cats"}
    finally:
        cli("local", "stop", "--port", port, "--delete-data")


def test_a_taken_port_is_a_clear_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert "another --port" in cli("local", "start", "--port", port, status=1)
    cli("local", "stop", "--port", port, "--delete-data")
