"""Closing connections that stall. Uvicorn only times the pause between two requests."""

import asyncio
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # each of uvicorn's protocols has the attributes that are used here
    from uvicorn.protocols.http.h11_impl import H11Protocol as AutoHTTPProtocol
else:
    from uvicorn.protocols.http.auto import AutoHTTPProtocol

PATIENCE = 10.0  # seconds for all of a request's headers, and for each next piece of its body
_LOOKS = 10


class TimedProtocol(AutoHTTPProtocol):
    """Uvicorn's HTTP protocol, which closes a connection whose client keeps it waiting.

    It counts looks and not seconds, so a worker that was itself busy for long blames no client.
    """

    _idle_looks = 0
    _next_look: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._look_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # A piece of a header gains no time, or a byte now and then would hold the connection.
        if self._has_open_request():
            self._idle_looks = 0

    def _has_open_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _waits_for_client(self) -> bool:
        if not self._has_open_request():
            return True
        return self.cycle.more_body and not self.flow.read_paused

    def _look_later(self) -> None:
        self._next_look = self.loop.call_later(PATIENCE / _LOOKS, self._look)

    def _look(self) -> None:
        self._idle_looks = self._idle_looks + 1 if self._waits_for_client() else 0
        if self._idle_looks < _LOOKS:
            self._look_later()
        else:
            self.transport.close()
