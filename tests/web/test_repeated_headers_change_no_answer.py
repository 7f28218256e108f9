"""A kept connection's later requests go round aiohttp when their headers are those of the one before."""

import asyncio
import json
import random
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from aiohttp import web

from inferd.web.limits import HttpConnection, OpenConnections
from tests.support import tflite
from tests.support.web import TOKEN, Site

FOUR = b"[[1, 2, 3, 4]]"


def request(path, body, chunked=False, spelling="Content-Length: "):
    framing = "Transfer-Encoding: chunked" if chunked else f"{spelling}{len(body)}"
    head = f"POST {path} HTTP/1.1\r\nHost: here\r\n{framing}\r\nAccept: */*\r\n\r\n".encode()
    return head + (b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body) if chunked else body)


async def echoing(repeated):
    """A server that answers with the path and the body, a turn of the loop later."""

    def repeat(path, body, respond):
        repeated.append(body)
        return bool(asyncio.get_running_loop().call_soon(respond, 200, "text/plain", path + body))

    async def echo(asked):
        asked.protocol.repeatable = lambda *given: repeat(asked.path.encode(), *given)
        return web.Response(body=asked.path.encode() + await asked.read())

    server, connections = web.Server(echo), OpenConnections()
    return await asyncio.get_running_loop().create_server(lambda: HttpConnection(server, connections), "127.0.0.1", 0)


async def converse(port, chance):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    spelling = chance.choice(["Content-Length: ", "content-length:", "Content-Length: 00"])
    for _ in range(12):
        paths = chance.choices(["/a", "/b"], [9, 1], k=1 + (chance.random() < 0.08))
        bodies = [b"1", b"22" * 40, b"\r\n\r\n", request("/a", b"within", spelling=spelling), b"3" * 150_000]
        asked = [(path, chance.choices(bodies, [5, 5, 2, 4, 1])[0]) for path in paths]
        sent = b"".join(request(*each, chance.random() < 0.04, spelling) for each in asked)
        cut = chance.choice([0, 0, 0, sent.index(b"\r\n\r\n") + 4, len(sent) - 1, chance.randrange(len(sent))])
        for piece in (sent[:cut], sent[cut:]):
            writer.write(piece)
            for _ in range(3):
                await asyncio.sleep(0)
        for path, body in asked:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            assert head.startswith("HTTP/1.1 200 OK\r\n") and f"Content-Length: {len(path) + len(body)}\r\n" in head
            assert await reader.readexactly(len(path) + len(body)) == path.encode() + body
    writer.write_eof()
    assert await reader.read() == b""
    writer.close()


def test_each_request_gets_its_own_answer_in_turn_however_its_bytes_come():
    async def run():
        async with await echoing(repeated) as listener, asyncio.timeout(60):
            for seed in range(150):
                await converse(listener.sockets[0].getsockname()[1], random.Random(seed))

    repeated = []
    asyncio.run(run())
    assert len(repeated) > 200 and any(body.startswith(b"POST") for body in repeated)


def post(link, path, body, token=TOKEN):
    link.request("POST", path, body, {"Authorization": f"Bearer {token}"})
    response = link.getresponse()
    return response.status, dict(response.headers), response.read()


def test_a_repeat_has_the_code_and_headers_that_a_first_request_has(guarded):
    def shown(code, headers, body):
        assert headers.pop("Date") and int(headers.pop("Content-Length")) == len(body)
        return code, headers, body[:1]

    bodies = [FOUR, b"[[1, 2]]", b"\x81\xa6inputs\x91\x91\x94\x01\x02\x03\x04", b""]
    with closing(HTTPConnection("127.0.0.1", guarded.port, timeout=60)) as kept:
        for body in bodies * 2:
            with closing(HTTPConnection("127.0.0.1", guarded.port, timeout=60)) as fresh:
                assert shown(*post(kept, "/infer/adder", body)) == shown(*post(fresh, "/infer/adder", body))
        assert [post(kept, "/infer/adder", FOUR, TOKEN[::-1])[0] for _ in range(3)] == [401] * 3


def test_a_kept_connection_loses_its_token_on_reload_and_keeps_its_answer_on_a_stop(serve, tmp_path):
    site = Site(tmp_path, "old")
    models = {
        "adder": {"file": tflite.adder(tmp_path / "a.tflite")},
        "slow": {"file": tflite.slow(tmp_path / "s.tflite", 150)},
    }
    node = serve(models, http=site.section)
    with closing(HTTPConnection("127.0.0.1", site.port, timeout=60)) as kept:
        Path(site.section["token_file"]).write_text("new")
        assert [post(kept, "/infer/adder", FOUR, "old")[0] for _ in range(3)] == [200] * 3
        assert not node.reload(nonsense=1)
        assert post(kept, "/infer/adder", FOUR, "old")[0] == 401
        assert post(kept, "/infer/slow", FOUR, "new")[0] == 200
        kept.request("POST", "/infer/slow", FOUR, {"Authorization": "Bearer new"})
        site.get("/healthz")  # by whose answer the daemon has read what came before
        assert node.stop() == 0
        assert json.loads(kept.getresponse().read())["status"] == "ok"
