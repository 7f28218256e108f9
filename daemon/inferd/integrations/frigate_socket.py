"""The socket that Frigate's zmq detector connects to, and who may use it."""

import asyncio
import ipaddress
from collections.abc import Callable
from pathlib import Path

import zmq
import zmq.asyncio

from inferd.errors import SetupError
from inferd.manifest.integrations import FrigateSpec, zmq_tcp_address

_ZAP = "inproc://zeromq.zap.01"  # where libzmq asks about each peer, before it takes a message from it
_MOST_QUEUED = 4  # for each peer, of which Frigate has one request out at a time


class DetectorSocket:
    """`refused` hears the address of each peer that `allow` turns away."""

    def __init__(self, spec: FrigateSpec, most_bytes: int, refused: Callable[[str], None]) -> None:
        self._allowed = [ipaddress.ip_network(entry, strict=False) for entry in spec.allow]
        self._refused = refused
        self._context = zmq.asyncio.Context()
        self._doorman, self._socket = self._context.socket(zmq.REP), self._context.socket(zmq.ROUTER)
        self._socket.maxmsgsize, self._socket.hwm, self._socket.router_mandatory = most_bytes, _MOST_QUEUED, True
        try:
            self._doorman.bind(_ZAP)
            self._bind(spec.listen)
        except (zmq.ZMQError, OSError) as error:
            self.close()
            cause = zmq.strerror(error.errno) if error.errno else str(error)
            raise SetupError(f"cannot listen on {spec.listen}: {cause}. Check `frigate.listen`.") from None

    async def receive(self) -> tuple[list[bytes], list[bytes]]:
        """The way back to a peer, and its message."""
        await asyncio.sleep(0)  # a message that is waiting comes without a turn for anything else
        frames = await self._socket.recv_multipart()
        start = 2 if frames[1] == b"" else 1
        return frames[:start], frames[start:]

    async def send(self, peer: list[bytes], answer: bytes) -> bool:
        """False if the peer has gone, or reads no answers."""
        try:
            await self._socket.send_multipart([*peer, answer], zmq.DONTWAIT)
        except zmq.ZMQError:
            return False
        return True

    async def admit_peers(self) -> None:
        while True:
            version, number, _, address, *_ = await self._doorman.recv_multipart()
            peer = ipaddress.ip_address(address.decode())
            peer = getattr(peer, "ipv4_mapped", None) or peer
            if not (allowed := any(peer in network for network in self._allowed)):
                self._refused(str(peer))
            await self._doorman.send_multipart([version, number, b"200" if allowed else b"400", b"", b"", b""])

    def close(self) -> None:
        for socket in (self._socket, self._doorman):
            socket.close(linger=0)
        self._context.term()

    def _bind(self, listen: str) -> None:
        if address := zmq_tcp_address(listen):
            host, port = address
            self._socket.ipv6 = host.version == 6
            if self._allowed:
                self._socket.zap_domain = b"frigate"
            self._socket.bind(f"tcp://[{host}]:{port}" if host.version == 6 else f"tcp://{host}:{port}")
            return
        path = Path(listen.removeprefix("ipc://"))
        if path.exists() and not path.is_socket():  # libzmq would delete it
            raise OSError("a file that is no socket is there")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._socket.bind(listen)
        path.chmod(0o660)
