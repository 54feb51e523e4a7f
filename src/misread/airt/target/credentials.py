"""An endpoint's keys: how they are sent, renewed, and kept out of everything else."""

import base64
import hashlib
import inspect
import json
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, TypeAlias
from urllib.parse import quote, quote_plus

import anyio
import httpx

from misread.errors import SettingsError
from misread.text import excerpt

Token: TypeAlias = str | Callable[[], Any]

_SHORTEST_SECRET = 4
_NOT_A_KEY = re.compile(r"model|version|top|threshold", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Secrets:
    """Any header value, query value or password may be a key, so all of them are."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def add(self, *values: str) -> None:
        for value in values:
            for part in {value, value.rpartition(" ")[2]}:  # "Bearer KEY" may come back as the key alone
                if len(part) >= _SHORTEST_SECRET:
                    escaped = json.dumps(part)[1:-1]
                    self._known |= {part, quote(part, safe=""), quote_plus(part), escaped, escaped.replace("/", "\\/")}

    def add_login(self, user: str, password: str) -> None:
        self.add(user, password, base64.b64encode(f"{user}:{password}".encode()).decode())

    def excerpt(self, text: str) -> str:
        """Return the start of some text from the endpoint, without any key that it echoes."""
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, "***")
        return excerpt(text)


def public(url: httpx.URL) -> str:
    """Return a URL without the parts that may hold a key."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def query_identity(url: httpx.URL) -> dict[str, str]:
    """Return digests of the query values that choose the model. A new key must not count as a new model."""
    chosen = {
        name: value for name, value in url.params.items() if _NOT_A_KEY.search(name) and "key" not in name.lower()
    }
    return {name: hashlib.sha256(value.encode()).hexdigest()[:6] for name, value in chosen.items()}


def checked_headers(headers: Mapping[str, str], secrets: Secrets) -> dict[str, str]:
    """httpx's own errors for a bad header would show its value."""
    values = {name: str(value).strip() for name, value in headers.items()}
    for name, value in values.items():
        if not _HEADER_NAME.fullmatch(name):
            raise SettingsError("A header's name may hold only letters, digits and hyphens.")
        if not (value.isascii() and value.isprintable()):
            raise SettingsError(f"The value of the header {name} holds a line break, or a character beyond ASCII.")
    secrets.add(*values.values())
    return values


class Bearer(httpx.Auth):
    """Sends a token. One that comes from a function is asked for again, once, when the server rejects it."""

    def __init__(self, token: Token, secrets: Secrets) -> None:
        self._source, self._secrets = token, secrets
        self._header: dict[str, str] | None = None
        self._lock = anyio.Lock()

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        header = self._header or await self._renew(None)
        request.headers.update(header)
        response = yield request
        if response.status_code == 401 and callable(self._source):
            request.headers.update(await self._renew(header))
            yield request

    async def _renew(self, stale: dict[str, str] | None) -> dict[str, str]:
        async with self._lock:  # many workers meet the same 401
            if self._header is None or self._header is stale:
                token = self._source() if callable(self._source) else self._source
                token = await token if inspect.isawaitable(token) else token
                self._header = checked_headers({"Authorization": f"Bearer {token}"}, self._secrets)
            return self._header
