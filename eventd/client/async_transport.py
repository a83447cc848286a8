"""`Transport` for asyncio."""

import ssl
from collections.abc import Callable
from functools import partial
from io import BytesIO

import aiohttp
from yarl import URL

from eventd.client import wire
from eventd.client.address import Local, Remote


class AsyncTransport:
    def __init__(self, address: Local | Remote, timeout_s: float | None) -> None:
        self._place: object
        if isinstance(address, Remote):
            self._url, self._token, self._place = address.url, address.token, address.url
            # aiohttp's own context is made at its import, which may be before SSL_CERT_FILE is set.
            is_tls = address.url.lower().startswith("https")
            context = ssl.create_default_context() if is_tls else True
            connector: Callable[..., aiohttp.BaseConnector]
            connector = partial(aiohttp.TCPConnector, ssl=context)
        else:
            self._url, self._token, self._place = "http://eventd", None, address.control_socket
            connector = partial(aiohttp.UnixConnector, str(address.control_socket))
        self._timeout_s = timeout_s
        self._session = _session(connector())
        # In the same limited pool, a hundred long polls would hold up every other call.
        self._long_polls = _session(connector(limit=0))

    async def send(self, request: wire.Request) -> tuple[int, bytes]:
        timeout_s = self._timeout_s and self._timeout_s + request.wait_s
        try:
            async with (self._long_polls if request.wait_s else self._session).request(
                request.method,
                URL(self._url + request.target, encoded=True),
                data=request.body and aiohttp.BytesIOPayload(BytesIO(request.body)),
                headers=request.headers(self._token),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout_s),
            ) as response:
                return response.status, await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            raise wire.unreachable(self._place, error.certificate_error) from None
        except aiohttp.ClientConnectorError as error:
            raise wire.unreachable(self._place, error.os_error) from None
        except TimeoutError:
            raise wire.NoAnswer(timeout_s) from None
        except (aiohttp.ClientError, ConnectionError):
            raise wire.NoAnswer from None

    async def close(self) -> None:
        await self._session.close()
        await self._long_polls.close()


def _session(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
    session._retry_connection = False  # Or a PUT or DELETE could go out twice.
    return session
