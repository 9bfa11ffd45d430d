"""Elasticsearch from its integration-test zip, which is the server and security with no other module.

For 7, Elastic also publishes some modules as plain jars. For 8 and 9 there is no mapper-extras, so no
`rank_features`, and `GET /` answers 405. No version has Painless, the ingest processors or the language analyzers.
"""

import json
import os
import secrets
import shutil
import subprocess
from functools import partial
from typing import NamedTuple

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.connection import connect
from splade_os.cluster.local import DEFAULT_VERSION, Installation, install
from tests.support.distributions.maven import assembled
from tests.support.nodes import Node


class _Module(NamedTuple):
    main_class: str
    artifacts: tuple[str, ...] = ()
    jars_in_zip: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()


_MODULES_OF_7 = {
    "mapper-extras": _Module("index.mapper.MapperExtrasPlugin"),
    "parent-join": _Module("join.ParentJoinPlugin"),
    "lang-mustache": _Module(
        "script.mustache.MustachePlugin",
        artifacts=("com.github.spullara.mustache.java:compiler:0.9.6",),
        permissions=('java.lang.RuntimePermission "accessDeclaredMembers"',),
    ),
    "reindex": _Module(
        "reindex.ReindexPlugin",
        artifacts=("org.elasticsearch.client:elasticsearch-rest-client:{version}",),
        jars_in_zip=("http*.jar", "commons-*.jar", "elasticsearch-ssl-config-*.jar"),
    ),
}
# From 8 the server will not start without its APM agent, which asks the clouds' metadata services where it runs.
_NO_TELEMETRY = {
    "ELASTIC_APM_ENABLED": "false",
    "ELASTIC_APM_CLOUD_PROVIDER": "none",
    "ELASTIC_APM_DISABLE_SEND": "true",
}


class ElasticsearchNode(Node):
    """With `roles`, security is on. Each role has a user of its name, and all share the administrator's password.

    They are kept in files, as the security index needs a token filter that this distribution lacks.
    """

    def __init__(self, port, version, settings=None, cheap=True, roles=None):
        super().__init__(port, version, {"xpack.security.enabled": bool(roles)} | (settings or {}), cheap)
        self.credentials = {"user": "admin", "password": secrets.token_hex()} if roles else {}
        self._roles = roles

    def _configure(self, installation, work):
        super()._configure(installation, work)
        if self._roles:
            # Each role is parsed alone, from a line that starts with its name.
            lines = (f"{name}:\n  {json.dumps(role)}\n" for name, role in self._roles.items())
            (work / "config/roles.yml").write_text("".join(lines))
            script, environment = self._launcher(installation, work)
            for user, role in {"admin": "superuser", **{name: name for name in self._roles}}.items():
                command = ["useradd", user, "-p", self.credentials["password"], "-r", role]
                tool = script.with_name("elasticsearch-users")
                subprocess.run(["bash", tool, *command], env=os.environ | environment, check=True, capture_output=True)

    def _install(self, version):
        modules = _MODULES_OF_7 if version.startswith("7.") else {}
        artifacts = [_zip(version), *(each for name in modules for each in _jars(name, version))]
        home = assembled(f"elasticsearch-{version}", artifacts, partial(_assemble, version, modules))
        return Installation(home, install(DEFAULT_VERSION).java_home, "elasticsearch")

    def _check_ready(self):
        """Every complete distribution has the `english` analyzer. A template stands in for it."""
        cluster = Cluster(connect(self.url, **self.credentials))
        cluster.send("GET", "/_cluster/health", params={"wait_for_status": "yellow", "timeout": "5s"})
        analysis = {"analyzer": {"english": {"type": "standard", "stopwords": "_english_"}}}
        template = {"index_patterns": ["*"], "settings": {"analysis": analysis}}
        cluster.send("PUT", "/_template/english", template)

    def _launcher(self, installation, work):
        return installation.home / "bin/elasticsearch", {
            "ES_JAVA_HOME": str(installation.java_home),
            "ES_PATH_CONF": str(work / "config"),
            "ES_TMPDIR": str(work / "tmp"),
            **_NO_TELEMETRY,
        }


def _zip(version):
    return f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{version}:zip"


def _jars(name, version):
    own = "org.elasticsearch.plugin:" + name + "-client:{version}"
    return [each.format(version=version) for each in (own, *_MODULES_OF_7[name].artifacts)]


def _assemble(version, modules, home, files):
    shutil.unpack_archive(files[_zip(version)], home.parent)
    home.with_name(f"elasticsearch-{version}").rename(home)
    # Unpacking drops the modes.
    for script in (home / "bin").iterdir():
        script.chmod(0o755)
    for name in ("plugins", "logs"):
        (home / name).mkdir(exist_ok=True)
    for name, module in modules.items():
        folder = home / "modules" / name
        folder.mkdir()
        bundled = [jar for pattern in module.jars_in_zip for jar in (home / "modules/x-pack-core").glob(pattern)]
        for jar in [*map(files.get, _jars(name, version)), *bundled]:
            shutil.copy(jar, folder)
        _describe(folder, module, version)


def _describe(folder, module, version):
    descriptor = {
        "name": folder.name,
        "description": folder.name,
        "classname": f"org.elasticsearch.{module.main_class}",
        "version": version,
        "elasticsearch.version": version,
        "java.version": "1.8",
    }
    (folder / "plugin-descriptor.properties").write_text(
        "".join(f"{key}={value}\n" for key, value in descriptor.items())
    )
    if module.permissions:
        grants = "".join(f"permission {each};" for each in module.permissions)
        (folder / "plugin-security.policy").write_text(f"grant {{ {grants} }};")
