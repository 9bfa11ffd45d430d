"""OpenSearch with plugins, in a home of its own so that the plain installation has none."""

import shutil
import socket
from functools import partial

from splade_os.cluster.local import install
from tests.support.distributions.maven import assembled
from tests.support.nodes import Node

_OFFLINE = {"DJL_OFFLINE": "true", "OPT_OUT_TRACKING": "true", "AWS_EC2_METADATA_DISABLED": "true"}


class PluginNode(Node):
    """The k-NN zip has no native libraries, so only its Lucene engine works."""

    plugins = ("opensearch-knn",)

    def _install(self, version):
        plain = install(version)
        artifacts = [f"org.opensearch.plugin:{plugin}:{version}.0:zip" for plugin in self.plugins]
        return plain._replace(home=assembled(f"opensearch-{version}", artifacts, partial(_assemble, plain.home)))

    def _configure(self, installation, work):
        super()._configure(installation, work)
        (work / "config/hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")

    def _launcher(self, installation, work):
        script, environment = super()._launcher(installation, work)
        # With a hosts file the JVM resolves no other name, so no plugin can download a model or a library.
        environment["OPENSEARCH_JAVA_OPTS"] += f" -Djdk.net.hosts.file={work}/config/hosts"
        return script, environment | _OFFLINE


def _assemble(plain_home, home, files):
    shutil.copytree(plain_home, home)
    for artifact, file in files.items():
        shutil.unpack_archive(file, home / "plugins" / artifact.split(":")[1])
