import click

from splade_os.cli import options
from splade_os.cli.terminal import print_json, say


@click.command("local")
@click.argument("action", type=click.Choice(["start", "stop", "status"]))
@click.option("--port", type=click.IntRange(1, 65535), default=9200, show_default=True)
@click.option("--version", help="OpenSearch version. [default: the port's last, else 3.5.0]")
@click.option("--delete-data", is_flag=True, help="With stop: delete the node's indexes too.")
@options.as_json
def command(*, action: str, port: int, version: str | None, delete_data: bool, as_json: bool) -> None:
    """Run a real OpenSearch node on loopback, without Docker. Its data survives a restart.

    Example: splade-os local start
    """
    from splade_os.cluster.local import LocalNode

    node = LocalNode(port)
    if action == "start":
        node.start(version)
    elif action == "stop":
        node.stop(delete_data)
    status = node.status()
    if as_json:
        print_json(status)
    elif status["running"]:
        say(f"OpenSearch {status['version']} is running at {status['url']}, with its data in {status['data']}.")
    else:
        say(f"The local node on port {port} is stopped.")
