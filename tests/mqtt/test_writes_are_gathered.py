import asyncio
import socket

from inferd.util.outgoing import Outgoing


def counted():
    """An `Outgoing` on a real socket, its far end, and the list of its system calls."""
    near, far = socket.socketpair()
    near.setblocking(False)
    far.setblocking(False)
    calls = []

    def send(buffers):
        calls.append(near.sendmsg(buffers))
        return calls[-1]

    return Outgoing(near.fileno(), send, lambda: None), far, calls


def test_what_one_read_causes_costs_one_call_a_socket_and_no_turn():
    async def main():
        (first, first_far, first_calls), (second, second_far, second_calls) = counted(), counted()
        with first.batch:
            for byte in (b"a", b"b", b"c"):
                first.write(byte)
                second.write(byte, b"!")
        assert (first_far.recv(99), second_far.recv(99)) == (b"abc", b"a!b!c!")
        assert (first_calls, second_calls) == ([3], [6])

    asyncio.run(main())


def test_a_lone_write_leaves_at_once_and_a_burst_in_two_calls():
    async def main():
        outgoing, far, calls = counted()
        for byte in (b"a", b"b", b"c"):
            outgoing.write(byte)
        assert far.recv(99) == b"a"
        await asyncio.sleep(0)
        assert (far.recv(99), calls) == (b"bc", [1, 2])

    asyncio.run(main())


def test_a_full_socket_keeps_every_byte_in_order():
    async def main():
        outgoing, far, _ = counted()
        parts, received = [bytes([number]) * 100_000 for number in range(40)], bytearray()
        for part in parts:
            with outgoing.batch:
                outgoing.write(part)
            received += await asyncio.get_running_loop().sock_recv(far, 1000)
        while len(received) < 4_000_000:
            received += await asyncio.get_running_loop().sock_recv(far, 1 << 16)
        assert received == b"".join(parts)
        assert not outgoing.backlog

    asyncio.run(main())
