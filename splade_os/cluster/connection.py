"""Building a client from a URL and credentials."""

import os
import re
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from opensearchpy import OpenSearch, Urllib3AWSV4SignerAuth
from opensearchpy.exceptions import ImproperlyConfigured

from splade_os.errors import InputError
from splade_os.extras import require_extra

DEFAULT_URL = "http://localhost:9200"


def connect(
    url: str | Sequence[str] | None = None,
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
    """Build a client for OpenSearch or Elasticsearch.

    Args:
        url: The cluster's address, or those of several of its nodes, as a list or joined with commas. Requests
            take turns among them, and pass over one that is down. By default `SPLADE_OS_URL`, else localhost:9200.
        user: The user for basic authentication. It may also stand in the URL, with the password.
        password: That user's password.
        api_key: An API key, encoded or as `id:secret`.
        bearer_token: A bearer token.
        aws_region: Sign requests with AWS SigV4 for this region. Needs the `aws` extra.
        aws_service: `es` for a managed domain, or `aoss` for Serverless. By default the host name decides.
        ca_cert: A file with the certificates of a private authority.
        client_cert: A file with the client's certificate.
        client_key: A file with that certificate's key.
        insecure: Do not verify the server's certificate.
        timeout: The seconds allowed for one request.
    """
    hosts, logins = zip(*map(_parse, _split(url or os.environ.get("SPLADE_OS_URL") or DEFAULT_URL)), strict=True)
    if len(in_urls := set(logins) - {("", "")}) > 1:
        raise InputError("The URLs hold different credentials. Give them once, with --user and SPLADE_OS_PASSWORD.")
    if len({host["use_ssl"] for host in hosts}) > 1:
        raise InputError("Some URLs are https and some are not. Start each with the same scheme.")
    url_user, url_password = next(iter(in_urls), ("", ""))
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
            list(hosts),
            headers=_authorization(user, password, api_key, bearer_token),
            http_auth=_aws_signer(aws_region, aws_service, hosts[0]["host"]) if aws_region else None,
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


def _split(urls: str | Sequence[str]) -> list[str]:
    # A comma that is followed by an @ before any scheme is part of a password.
    parts = (part for each in ([urls] if isinstance(urls, str) else urls) for part in re.split(r",(?![^/]*@)", each))
    return [part for part in parts if part.strip()] or [""]


def _parse(url: str) -> tuple[dict[str, Any], tuple[str, str]]:
    """The URL may hold a password, so no message repeats it."""
    problem = InputError(
        "The cluster's URL must look like https://host:9200/optional-prefix. Percent-encode any password "
        "in it, or set SPLADE_OS_PASSWORD instead."
    )
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except KeyError, ValueError:
        raise problem from None
    if not parts.hostname or parts.scheme not in ("http", "https") or "@" in parts.path + parts.query + parts.fragment:
        raise problem
    host = {
        "host": parts.hostname,
        "port": port,
        "use_ssl": parts.scheme == "https",
        "url_prefix": parts.path.rstrip("/"),
    }
    return host, (unquote(parts.username or ""), unquote(parts.password or ""))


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
    require_extra("aws", "AWS signing")
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        credentials = Session().get_credentials()
    except BotoCoreError as error:
        raise InputError(f"Cannot load AWS credentials ({error}). Check AWS_PROFILE.") from error
    if credentials is None:
        raise InputError("No AWS credentials found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret.")
    return Urllib3AWSV4SignerAuth(credentials, region, service or ("aoss" if ".aoss." in host else "es"))
