"""Make gcsfs give up on a bucket that has gone silent. A transfer that moves may take any time."""

import socket

import aiohttp
import fsspec
from aiohttp.connector import Connection

SILENCE_SECONDS = 8.0  # With its six tries and their pauses, gcsfs then gives up within 85 seconds.


def set_defaults() -> None:
    """Sets gcsfs's options for the whole process, since JAX opens its compilation cache itself."""
    timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    options = fsspec.config.conf.setdefault("gs", {})
    options.setdefault("requests_timeout", timeout)
    options.setdefault("session_kwargs", {}).setdefault("request_class", _Request)


class _Request(aiohttp.ClientRequest):
    """A request that fails if its upload stalls. aiohttp's timeout starts only once all is sent."""

    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        if conn.transport and hasattr(socket, "TCP_USER_TIMEOUT"):  # Only Linux has it.
            conn.transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(SILENCE_SECONDS * 1000)
            )
        return await super().send(conn)
