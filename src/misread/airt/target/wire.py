"""One HTTP exchange, with a deadline and a cap on the reply.

This uses httpx's transport without its client, which logs whole URLs, keys included, and sends loopback through
any proxy in the environment. Each worker has a transport of its own: a shared pool collapses under many.
"""

import ipaddress
import ssl
import urllib.request
import zlib
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import anyio
import httpx
import pydantic_core

from misread.airt.target import setbacks
from misread.airt.target.credentials import Secrets, public
from misread.errors import EndpointError, ReplyError
from misread.optimization.target import Setback

_ERROR_BYTES = 8192
_HINTS = {
    401: "Check the key.",
    403: "Check the key and its rights.",
    404: "Check the URL.",
    413: "Send smaller images, or a smaller batch_size.",
    415: "Check the protocol.",
    422: "Check the protocol and its field names.",
}


def is_loopback(url: httpx.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"


@dataclass(repr=False)
class Wire:
    headers: Mapping[str, str]
    auth: httpx.Auth
    secrets: Secrets
    verify: ssl.SSLContext | bool
    timeout: float
    max_reply_bytes: int
    _idle: list[httpx.AsyncHTTPTransport] = field(default_factory=list)

    async def exchange(self, url: httpx.URL, content: bytes | None = None, headers: Mapping[str, str] = {}) -> Any:
        """POST `content`, or GET without any, and return the reply: decoded if it is JSON, else as text."""
        merged = httpx.Headers({"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "misread"})
        merged.update(headers)
        merged.update(self.headers)
        request = httpx.Request("GET" if content is None else "POST", url, content=content, headers=merged)
        transport = self._idle.pop() if self._idle else self._new_transport(url)
        try:
            with anyio.fail_after(self.timeout):
                response = await self._authorised(transport, request)
        except (httpx.RequestError, TimeoutError) as error:
            why = f"no whole reply within {self.timeout:g} s" if isinstance(error, TimeoutError) else repr(error)
            problem = _error(f"{public(url)} failed: {self.secrets.excerpt(why)}", None, setbacks.of_error(error))
        else:
            return self._content(url, response)
        finally:
            self._idle.append(transport)
        raise problem  # not chained to httpx's error, which holds the request and its keys

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            for transport in self._idle:
                await transport.aclose()

    def _new_transport(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        direct = is_loopback(url) or urllib.request.proxy_bypass(url.host)
        proxies = {} if direct else urllib.request.getproxies()
        return httpx.AsyncHTTPTransport(self.verify, proxy=proxies.get(url.scheme) or proxies.get("all"))

    async def _authorised(self, transport: httpx.AsyncHTTPTransport, request: httpx.Request) -> httpx.Response:
        async with aclosing(self.auth.async_auth_flow(request)) as flow:
            request = await anext(flow)
            while True:
                response = await self._read(await transport.handle_async_request(request), request)
                try:
                    request = await flow.asend(response)
                except StopAsyncIteration:
                    return response

    async def _read(self, response: httpx.Response, request: httpx.Request) -> httpx.Response:
        """httpx would decompress without any limit."""
        cap = self.max_reply_bytes if response.is_success else _ERROR_BYTES
        compressed = response.headers.pop("content-encoding", "").lower() in ("gzip", "deflate")
        inflater, body = zlib.decompressobj(zlib.MAX_WBITS | 32), bytearray()
        try:
            async with aclosing(aiter(response.stream)) as chunks:  # type: ignore[type-var,arg-type]
                async for chunk in chunks:
                    body += inflater.decompress(chunk, cap + 1 - len(body)) if compressed else chunk
                    if len(body) > cap or inflater.unused_data:
                        break
        except zlib.error as error:
            raise httpx.DecodingError(str(error)) from None
        finally:
            await response.aclose()
        if len(body) > self.max_reply_bytes:
            raise ReplyError(f"The reply of {public(request.url)} is past max_reply_bytes={self.max_reply_bytes:,}.")
        return httpx.Response(response.status_code, headers=response.headers, content=bytes(body), request=request)

    def _content(self, url: httpx.URL, response: httpx.Response) -> Any:
        status = response.status_code
        if 300 <= status < 400:
            place = self.secrets.excerpt(response.headers.get("location", "").partition("?")[0])
            raise EndpointError(f"{public(url)} redirects to {place}, which is not followed. Use that URL.", status)
        if not response.is_success:
            message = f"{public(url)} answered {status}: {self.secrets.excerpt(response.text)} {_HINTS.get(status, '')}"
            raise _error(message.strip(), status, setbacks.of_response(response))
        try:
            return pydantic_core.from_json(response.content.removeprefix(b"\xef\xbb\xbf"))
        except ValueError as error:
            if response.headers.get("content-type", "").startswith("text/plain"):
                return response.text.strip()
            raise ReplyError(f"The reply is not JSON ({error}): {self.secrets.excerpt(response.text)}") from None


def _error(message: str, status: int | None, setback: Setback | None) -> EndpointError:
    if setback is None:
        return EndpointError(message, status)
    error = setbacks.PassingError(message, status)
    error.setback = setback
    return error
