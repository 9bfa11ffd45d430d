"""Runs commands on a real two-node Ray cluster, and kills a node during the first. Start it isolated."""

import json
import os
import sys

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_health_check_initial_delay_ms": "0"}

from ray.cluster_utils import Cluster

from splade_os import connect
from tests.support.indexes import eventually, spawn
from tests.support.isolation import forwarding


def main(unix_socket, name, commands):
    cluster = Cluster()
    sizes = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    try:
        cluster.add_node(include_dashboard=False, **sizes)
        doomed = cluster.add_node(**sizes)
        with forwarding(("127.0.0.1", 9200), unix_socket):
            client, results = connect("http://127.0.0.1:9200"), []
            for command in commands:
                job = spawn(*command, "--ray", cluster.address, "--json")
                if not results:
                    eventually(lambda: job.poll() is not None or _written(client, name) > 200)  # noqa: B023
                    cluster.remove_node(doomed, allow_graceful=False)
                    cluster.add_node(**sizes)
                output, errors = job.communicate(timeout=120)
                results.append({"status": job.returncode, "output": output, "errors": errors})
        print(json.dumps(results))
    finally:
        cluster.shutdown()


def _written(client, name):
    return client.count(index=name, ignore=[404, 503]).get("count", 0)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
