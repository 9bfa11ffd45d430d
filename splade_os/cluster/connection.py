"""Building a client from a URL and credentials."""

import os
from base64 import b64encode
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from opensearchpy import OpenSearch, Urllib3AWSV4SignerAuth
from opensearchpy.exceptions import ImproperlyConfigured

from splade_os.errors import InputError

DEFAULT_URL = "http://localhost:9200"


def connect(
    url: str | None = None,
    *,
    user: str | None = None,
    password: str | None = None,
    api_key: str | None = None,
    bearer_token: str | None = None,
    aws_region: str | None = None,
    aws_service: str | None = None,
    ca_cert: str | None = None,
    client_cert: str | None = None,
    client_key: str | None = None,
    insecure: bool = False,
    timeout: float = 30,
) -> OpenSearch:
    """A client for OpenSearch or Elasticsearch. Certificates are verified unless `insecure`."""
    host, url_user, url_password = _parse(url or os.environ.get("SPLADE_OS_URL") or DEFAULT_URL)
    user, password = user or url_user, password or url_password
    if sum(map(bool, (user, api_key, bearer_token, aws_region))) > 1:
        raise InputError("Give one kind of credentials: a user, an API key, a bearer token or an AWS region.")
    if bool(user) != bool(password):
        raise InputError("Basic authentication needs both a user and a password (SPLADE_OS_PASSWORD).")
    for file in filter(None, (ca_cert, client_cert, client_key)):
        if not Path(file).is_file():
            raise InputError(
                "A certificate or key file does not exist. Check --ca-cert, --client-cert and --client-key."
            )
    try:
        return OpenSearch(
            [host],
            headers=_authorization(user, password, api_key, bearer_token),
            http_auth=_aws_signer(aws_region, aws_service, host["host"]) if aws_region else None,
            verify_certs=not insecure,
            ssl_show_warn=False,
            ca_certs=None if insecure else ca_cert,
            client_cert=client_cert,
            client_key=client_key,
            timeout=timeout,
            pool_maxsize=16,
        )
    except ImproperlyConfigured as error:
        raise InputError(f"Cannot set up the connection: {error}") from error


def _parse(url: str) -> tuple[dict[str, Any], str, str]:
    """The URL may hold a password, so no message repeats it."""
    problem = InputError(
        "The cluster's URL must look like https://host:9200/optional-prefix. Percent-encode any password "
        "in it, or set SPLADE_OS_PASSWORD instead."
    )
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (KeyError, ValueError):
        raise problem from None
    if not parts.hostname or parts.scheme not in ("http", "https") or "@" in parts.path + parts.query + parts.fragment:
        raise problem
    host = {
        "host": parts.hostname,
        "port": port,
        "use_ssl": parts.scheme == "https",
        "url_prefix": parts.path.rstrip("/"),
    }
    return host, unquote(parts.username or ""), unquote(parts.password or "")


def _authorization(user: str, password: str, api_key: str | None, bearer_token: str | None) -> dict[str, str]:
    # The client's own api_key argument is silently ignored, so every kind goes in the header.
    if user:
        scheme, secret = "Basic", b64encode(f"{user}:{password}".encode()).decode()
    elif api_key:
        scheme, secret = (
            "ApiKey",
            b64encode(api_key.strip().encode()).decode() if ":" in api_key else api_key.strip(),
        )
    elif bearer_token:
        scheme, secret = "Bearer", bearer_token.strip()
    else:
        return {}
    if not (secret.isascii() and secret.isprintable()):
        raise InputError("The API key or token holds a line break or a non-ASCII character. Copy it again.")
    return {"authorization": f"{scheme} {secret}"}


def _aws_signer(region: str, service: str | None, host: str) -> Any:
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ImportError as error:
        raise InputError("AWS signing needs botocore. Install this package with its [aws] extra.") from error
    try:
        credentials = Session().get_credentials()
    except BotoCoreError as error:
        raise InputError(f"Cannot load AWS credentials ({error}). Check AWS_PROFILE.") from error
    if credentials is None:
        raise InputError("No AWS credentials found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret.")
    return Urllib3AWSV4SignerAuth(credentials, region, service or ("aoss" if ".aoss." in host else "es"))
