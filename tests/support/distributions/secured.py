"""OpenSearch as it runs in production: security with TLS, k-NN and neural search."""

import json
import secrets
import shutil

import trustme
from cryptography.hazmat.primitives import serialization

from splade_os.cluster.cluster import Cluster
from splade_os.cluster.connection import connect
from tests.support.distributions.opensearch import PluginNode

_ORGANISATION = {"organization_name": "splade-os", "organization_unit_name": "tests"}
_SECURITY = {
    **{
        f"ssl.{layer}.{key}_filepath": file
        for layer in ("http", "transport")
        for key, file in {"pemcert": "node.pem", "pemkey": "node.key", "pemtrustedcas": "ca.pem"}.items()
    },
    "ssl.http.enabled": True,
    "nodes_dn": ["CN=node,OU=tests,O=splade-os"],
    "authcz.admin_dn": ["CN=root,OU=tests,O=splade-os"],
    "allow_default_init_securityindex": True,
    "restapi.roles_enabled": ["all_access"],
    "password.hashing.bcrypt.rounds": 4,
}
_SETTINGS = {f"plugins.security.{key}": value for key, value in _SECURITY.items()} | {
    "plugins.ml_commons.allow_registering_model_via_url": False,
    "plugins.ml_commons.model_auto_redeploy.enable": False,
    "plugins.ml_commons.sync_up_job_interval_in_seconds": 0,
}


class SecuredNode(PluginNode):
    plugins = (
        *PluginNode.plugins,
        "opensearch-security",
        "opensearch-job-scheduler",
        "opensearch-ml-plugin",
        "neural-search",
    )

    def __init__(self, port, version, settings=None, cheap=True):
        super().__init__(port, version, _SETTINGS | (settings or {}), cheap)
        self.url = f"https://127.0.0.1:{port}"
        self._config = self.folder / version / "config"
        self._authority = trustme.CA()
        self.credentials = {
            "user": "admin",
            "password": secrets.token_urlsafe(),
            "ca_cert": str(self._config / "ca.pem"),
        }

    def _configure(self, installation, work):
        super()._configure(installation, work)
        self._config.chmod(0o700)
        self._authority.cert_pem.write_to_path(self._config / "ca.pem")
        self._issue("node", "127.0.0.1", "localhost")
        self._issue("root")
        security = self._config / "opensearch-security"
        shutil.copytree(installation.home / "plugins/opensearch-security/config", security)
        # The stock files have demo users, and map everyone to `own_index`, which would hide missing permissions.
        _write_entries(security / "internal_users.yml", "internalusers", {})
        _write_entries(security / "roles_mapping.yml", "rolesmapping", {"all_access": {"users": ["admin"]}})

    def _issue(self, name, *hosts):
        issued = self._authority.issue_cert(*(hosts or [name]), common_name=name, **_ORGANISATION)
        issued.cert_chain_pems[0].write_to_path(self._config / f"{name}.pem")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), password=None)
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self._config / f"{name}.key").write_bytes(key.private_bytes(*form))

    def _check_ready(self):
        """The root certificate makes the first user, so the server does the hashing."""
        root = {"client_cert": str(self._config / "root.pem"), "client_key": str(self._config / "root.key")}
        Cluster(connect(self.url, ca_cert=self.credentials["ca_cert"], **root)).send(
            "PUT", "/_plugins/_security/api/internalusers/admin", {"password": self.credentials["password"]}
        )
        super()._check_ready()


def _write_entries(file, kind, entries):
    file.write_text(json.dumps({"_meta": {"type": kind, "config_version": 2}, **entries}))
