"""What every user of the HTTP client shares. Importing it costs 10 MB, so do that only where it is needed."""

import httpx2

HEADERS = {"User-Agent": "inferd", "Accept": "*/*", "Accept-Encoding": "identity"}  # a body is never unpacked
HTTP_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, OSError)


def require_https(request: httpx2.Request) -> None:
    """A hook that keeps a redirect from leading away from TLS."""
    if request.url.scheme != "https":
        raise httpx2.UnsupportedProtocol("it redirects to an address that is not https://")


def system_error(error: BaseException | None) -> OSError | None:
    """The socket's or the TLS library's own error, from beneath the client's."""
    while error is not None and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    return error


def reason(error: Exception) -> str:
    if isinstance(error, httpx2.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    if isinstance(error, httpx2.RemoteProtocolError):
        return f"the answer ended early, or is not HTTP ({error})"
    return "it timed out" if isinstance(error, httpx2.TimeoutException) else str(error) or str(system_error(error))
