"""A model behind a URL."""

import copy
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

import anyio
import httpx

from misread.airt.target import credentials, protocols, setbacks
from misread.airt.target.credentials import Secrets, Token
from misread.airt.target.wire import Wire, is_loopback
from misread.classes import Classes
from misread.errors import ReplyError, SettingsError
from misread.image import Pixels
from misread.optimization import Manners, Target
from misread.optimization.target import Connection, Setback
from misread.prediction import Outputs, Prediction
from misread.settings import Count, Natural, Positive, checked

_HINT = "Check the protocol, and point reply_path (and for json, labels_path) to the answer."


class HTTPTarget(Target):
    """Sends images to `url` in a wire protocol, and reads each reply as a `Prediction`.

    Further keyword arguments are options of the protocol. docs/targets.md describes them all.
    """

    is_remote = True

    @checked
    def __init__(
        self,
        url: str,
        protocol: str | protocols.Protocol = "huggingface",
        *,
        concurrency: Count = 8,
        rate_limit: Positive | None = None,
        timeout: Positive = 60.0,
        retries: Natural = 6,
        max_wait: Positive = 600.0,
        max_reply_bytes: Count = 32 * 2**20,
        headers: Mapping[str, str] | None = None,
        token: Token | None = None,
        auth: tuple[str, str] | httpx.Auth | None = None,
        verify: bool | str | ssl.SSLContext = True,
        classes: Iterable[str] | None = None,
        outputs: Outputs | None = None,
        **options: Any,
    ) -> None:
        parsed, self._secrets = _parse(url), Secrets()
        super().__init__(credentials.public(parsed), Manners(concurrency, rate_limit, retries, max_wait))
        self.protocol = protocols.make(protocol, options)
        self.takes_floats = self.protocol.takes_floats
        self.classes, self.outputs = None if classes is None else Classes(classes), outputs
        self._url = parsed.copy_with(userinfo=b"")
        self._secrets.add(*(value for _, value in parsed.params.multi_items()), parsed.query.decode())
        self._headers = credentials.checked_headers(headers or {}, self._secrets)
        if parsed.userinfo and auth is None:
            auth = (parsed.username, parsed.password)
        if token is not None and auth is not None:
            raise SettingsError("Give either a token or a login, not both.")
        if isinstance(auth, tuple):
            self._secrets.add_login(*auth)
        self._auth, self._token = httpx.BasicAuth(*auth) if isinstance(auth, tuple) else auth, token
        self._verify, self._timeout, self._max_reply_bytes = verify, timeout, max_reply_bytes

    @property
    def settings(self) -> dict[str, Any]:
        query = credentials.query_identity(self._url)
        return {"url": self.name, "query": query, "outputs": self.outputs, **self.protocol.settings}

    @asynccontextmanager
    async def connect(self, concurrency: int) -> AsyncIterator[Connection]:
        auth = self._auth if self._token is None else credentials.Bearer(self._token, self._secrets)
        wire = Wire(
            self._headers, auth or httpx.Auth(), self._secrets, self._tls(), self._timeout, self._max_reply_bytes
        )
        async with aclosing(wire):
            yield _Session(self, self._url, wire)

    def _tls(self) -> ssl.SSLContext:
        """Loading the certificates is slow, so all workers share one context, and plain HTTP goes without."""
        if self._url.scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if isinstance(self._verify, str):
            return ssl.create_default_context(cafile=self._verify)
        return httpx.create_ssl_context(self._verify)

    def setback(self, error: Exception) -> Setback | None:
        return setbacks.of_error(error)


class _Session:
    def __init__(self, target: HTTPTarget, url: httpx.URL, wire: Wire) -> None:
        self._target, self._url, self._wire = target, url, wire
        self._protocol = copy.copy(target.protocol)
        self._protocol.compression = 0 if is_loopback(url) else 1
        self._preparing, self._prepared = anyio.Lock(), False

    @property
    def batch_size(self) -> int:
        return self._protocol.batch_size if self._prepared else 1

    async def ask(self, images: Sequence[Pixels]) -> Sequence[Any]:
        if not self._prepared:
            await self._prepare()
        content, headers = self._protocol.encode(images)
        reply = await self._wire.exchange(self._url, content, headers)
        try:
            answers = self._protocol.decode(reply, len(images))
            if len(answers) != len(images):
                raise ValueError(f"it has {len(answers)} answers for {len(images)} images")
            predictions = [Prediction.read(answer, self._target.classes, self._target.outputs) for answer in answers]
        except SettingsError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            # Some errors quote the reply, cut short. A key that is cut in two could not be blanked.
            why = error.summary if isinstance(error, ReplyError) else repr(error)
            problem = f"Cannot read the reply as {self._protocol.name}: {self._wire.secrets.excerpt(why)} {_HINT}"
        else:
            return predictions
        raise ReplyError(problem, self._wire.secrets.excerpt(str(reply)))

    async def _prepare(self) -> None:
        async def get(path: str) -> Any:
            return await self._wire.exchange(self._url.copy_with(path=path))

        async with self._preparing:
            if not self._prepared:
                path = await self._protocol.prepare(self._url.path, get)
                self._url = self._url if path == self._url.path else self._url.copy_with(path=path)
                self._prepared = True


def _parse(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise SettingsError("The URL must begin with http:// or https://, and name a host and a valid port.")
    return parsed
