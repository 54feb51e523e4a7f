"""Which HTTP failures may pass, and how long the server asks us to wait."""

import email.utils
import math
import ssl
import time

import httpx

from misread.errors import EndpointError
from misread.optimization.target import Setback

_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_PASSING_ERRORS = (
    httpx.TimeoutException,
    httpx.NetworkError,
    httpx.RemoteProtocolError,
    ConnectionError,
    TimeoutError,
)


class PassingError(EndpointError):
    """A request failed in a way that is worth a retry."""

    setback = Setback()


def of_response(response: httpx.Response) -> Setback | None:
    if response.status_code not in _PASSING_STATUSES:
        return None
    wait = _retry_after(response.headers.get("retry-after", ""))
    if response.status_code == 503 and wait is None:
        return Setback("unavailable")
    return Setback("throttled" if response.status_code in (429, 503) else "fault", wait)


def of_error(error: BaseException) -> Setback | None:
    if isinstance(error, PassingError):
        return error.setback
    if isinstance(error, httpx.HTTPStatusError):
        return of_response(error.response)
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    return Setback() if isinstance(error, _PASSING_ERRORS) and not cause else None


def _retry_after(value: str) -> float | None:
    """The header holds seconds or a date (RFC 9110, section 10.2.3)."""
    try:
        date = email.utils.parsedate_tz(value)
        seconds = email.utils.mktime_tz(date) - time.time() if date else float(value)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
