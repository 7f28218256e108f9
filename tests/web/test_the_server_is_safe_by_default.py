import contextlib
import gzip
import json
import select
import socket
from functools import partial
from http.client import HTTPResponse
from pathlib import Path

import pytest

from inferd.errors import SetupError
from inferd.web.access import read_token
from inferd.web.limits import MOST_CONNECTIONS
from tests.support import tflite
from tests.support.waiting import until
from tests.support.web import TOKEN, Site, site

BEARER = f"Authorization: Bearer {TOKEN}"
FOUR = b"[[1, 2, 3, 4]]"
MB = 2**20


@pytest.fixture(scope="module")
def tokenless(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenless")
    with site(folder, {"adder": {"file": tflite.adder(folder / "adder.tflite")}}) as served:
        yield served


def answer_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def readable(connections, timeout_s=0):
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    ready = dict(poll.poll(timeout_s * 1000))
    return [connection for connection in connections if connection.fileno() in ready]


def hung_up(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


@pytest.mark.parametrize("route", ["GET /metrics", "GET /page/state", "GET /page/streams/door", "POST /infer/adder"])
@pytest.mark.parametrize("given", [None, "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", TOKEN, "Bearer \xff"])
def test_only_the_right_token_opens_a_route(guarded, route, given):
    method, path = route.split()
    answer = guarded.request(method, f"{path}?api_key={TOKEN}", headers={"Authorization": given})
    assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert "http.token_file" in answer.json()["error"]


@pytest.mark.parametrize("path", ["/v1/../metrics", "/v1/%2e%2e/metrics", "/page/../metrics", "/%76%31/../page/state"])
def test_a_public_prefix_leads_to_nothing_private(guarded, path):
    with guarded.connect(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()) as connection:
        assert answer_on(connection)[0] in (401, 404)


def test_what_needs_no_token_tells_nothing_but_health(guarded):
    assert guarded.get("/healthz", headers={}).json() == {"health": "ok"}
    page = guarded.get("/", headers={})
    assert page.status_code == 200 and guarded.daemon.name not in page.text
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_with_a_token_a_node_answers_to_any_name(guarded):
    headers = {"Authorization": f"bearer {TOKEN}", "Host": "porch.test:8780", "Origin": "http://porch.test:8780"}
    assert guarded.post("/infer/adder", FOUR, headers=headers).status_code == 200


def test_a_malformed_request_is_refused_without_a_word_in_the_log(guarded):
    before = guarded.daemon.log
    for request in (f"GET / HTTP/1.1\r\n{BEARER}\x00\r\n\r\n", f"GET /{TOKEN} \x01\r\n\r\n"):
        with guarded.connect(request.encode()) as connection:
            assert b" 400 " in connection.recv(64)
    with guarded.begin_post("/infer/adder", BEARER, "Transfer-Encoding: chunked") as connection:
        guarded.get("/healthz")
        connection.sendall(f"{TOKEN}\r\n".encode())
    guarded.begin_post("/infer/adder", BEARER, "Content-Length: 9").close()
    assert guarded.post("/infer/adder", FOUR).status_code == 200
    assert guarded.daemon.log == before


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({}, 200),
        ({"Host": "LocalHost:9000"}, 200),  # through an SSH tunnel
        ({"Host": "[::1]:8780", "Origin": "http://[::1]:8780"}, 200),
        ({"Origin": "https://proxy.test", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.test:8780", "Origin": "http://rebound.test:8780", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
    ids=str,
)
def test_without_a_token_no_other_site_can_use_the_browser_to_get_in(tokenless, headers, code):
    assert tokenless.post("/infer/adder", FOUR, headers=headers).status_code == code
    assert tokenless.get("/page/state", headers=headers).status_code == code
    assert tokenless.post("/v1/vision/custom/list", headers=headers).status_code == code


def test_another_site_may_link_to_the_page(tokenless):
    assert tokenless.get("/", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200


def test_a_body_past_the_limit_is_refused_before_its_end(guarded):
    with guarded.begin_post("/infer/adder", BEARER, f"Content-Length: {2**40}") as declared:
        assert answer_on(declared)[0] == 413
    with guarded.begin_post("/infer/adder", BEARER, "Transfer-Encoding: chunked") as endless:
        endless.sendall(b"%x\r\n%b\r\n" % (MB + 1, bytes(MB + 1)))
        assert answer_on(endless)[1]["status"] == "too_large"
    assert guarded.post("/infer/adder", FOUR.ljust(MB)).status_code == 200


def test_a_compressed_body_is_not_inflated(guarded):
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Encoding": "gzip"}
    assert guarded.post("/infer/adder", gzip.compress(FOUR), headers=headers).status_code == 400


def test_uploads_in_progress_share_queue_mb(guarded):
    with contextlib.ExitStack() as stack:
        uploads = [
            stack.enter_context(guarded.begin_post("/infer/adder", BEARER, f"Content-Length: {MB}")) for _ in "abc"
        ]
        for upload in uploads:
            upload.sendall(FOUR.ljust(MB - 1))
        refused = readable(uploads, 60)[0]
        assert answer_on(refused)[1]["status"] == "overloaded"
        for upload in set(uploads) - {refused}:
            upload.sendall(b" ")
            assert answer_on(upload)[0] == 200


def test_forms_that_have_shown_no_key_cannot_crowd_out_those_that_have(guarded):
    head = ("Content-Type: multipart/form-data; boundary=b", f"Content-Length: {MB}")
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(guarded.begin_post("/v1/vision/detection", *head)) for _ in "abc"]
        for stranger in strangers:
            stranger.sendall(b"--b\r\nContent-Disposition: form-data; name=image\r\n\r\n" + bytes(MB * 9 // 10))
        until(lambda: len(readable(strangers)) == 2)
        assert [answer_on(stranger)[0] for stranger in readable(strangers)] == [503, 503]
        assert guarded.post("/infer/adder", FOUR.ljust(MB)).status_code == 200


def test_idle_connections_make_way_for_new_ones(tokenless):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(tokenless.connect()) for _ in range(MOST_CONNECTIONS + 5)]
        assert tokenless.post("/infer/adder", FOUR).status_code == 200
        assert len(refused := readable(idle)) >= 6
        assert all(answer_on(connection)[0] == 503 and hung_up(connection) for connection in refused)


def test_a_crowd_of_uploads_gets_answers_and_never_a_reset(tokenless):
    body = FOUR.ljust(20_000)
    with contextlib.ExitStack() as stack:
        begin = partial(tokenless.begin_post, "/infer/adder", f"Content-Length: {len(body)}")
        crowd = [stack.enter_context(begin()) for _ in range(MOST_CONNECTIONS + 100)]
        until(lambda: len(readable(crowd)) >= 100)
        answers = []
        for connection in crowd:
            connection.sendall(body)  # as clients do, before they read
            answers.append(answer_on(connection))
    assert {(code, reply["status"]) for code, reply in answers} == {(200, "ok"), (503, "overloaded")}
    assert all(reply["predictions"] == [] for code, reply in answers if code == 503)


def test_the_token_may_be_a_basic_password(guarded):
    for password, code in ((TOKEN, 200), (TOKEN[:-1], 401), ("", 401)):
        assert guarded.get("/metrics", headers={}, auth=(TOKEN, password)).status_code == code
    for garbled in ("Basic", "Basic \xff", "Basic /w==", "Basic a"):
        assert guarded.get("/metrics", headers={"Authorization": garbled}).status_code == 401


def test_slow_clients_are_cut_off_however_steadily_they_drip(tokenless):
    form = "Content-Type: multipart/form-data; boundary=b"
    with (
        tokenless.connect() as silent,
        tokenless.connect(b"GET / HTTP/1.1\r\nX-Slow: ") as headers,
        tokenless.begin_post("/infer/adder", "Content-Length: 9999") as body,
        tokenless.begin_post("/v1/vision/detection", "Content-Length: 9999", form) as preamble,
    ):
        dripping = {headers, body, preamble}
        for _ in range(120):
            if not (dripping := dripping - set(readable(dripping, 0.5))):
                break
            for connection in dripping:
                with contextlib.suppress(ConnectionError):
                    connection.sendall(b"x")
        assert not dripping
        assert hung_up(silent) and hung_up(headers)
        assert answer_on(body)[0] == answer_on(preamble)[0] == 408


@pytest.mark.parametrize("content", [b"", b" \r\n", b"one\ntwo\n", "secret".encode("utf-16"), "sécret".encode()])
def test_a_file_that_holds_no_usable_token_never_means_no_token(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(SetupError, match="1024 ASCII characters") as raised:
        read_token(str(tmp_path / "token"))
    assert "cret" not in str(raised.value)


def test_a_port_in_use_is_reported_while_mqtt_serves_and_is_taken_once_free(serve, tmp_path):
    served = Site(tmp_path)
    with socket.create_server(("127.0.0.1", served.port)):
        node = serve({"adder": {"file": tflite.adder(tmp_path / "adder.tflite")}}, http=served.section)
        assert "address already in use. Check `http.listen`" in node.info(lambda info: info["problems"])["problems"][0]
        assert node.ask("adder", FOUR)["status"] == "ok"
    node.reload()
    node.info(lambda info: not info["problems"])
    assert served.post("/infer/adder", FOUR).status_code == 200


def test_a_reload_ends_the_old_token_whatever_else_becomes_of_it(serve, add, tmp_path):
    site = Site(tmp_path, "old")
    node, file = serve(add, http=site.section), Path(site.section["token_file"])

    def admitted():
        asked = {token: site.get("/metrics", headers={"Authorization": f"Bearer {token}"}) for token in ("old", "new")}
        return [token for token, answer in asked.items() if answer.status_code == 200]

    file.write_text("new")
    assert admitted() == ["old"] and not node.reload(nonsense=1) and admitted() == ["new"]
    file.unlink()
    assert not node.reload() and admitted() == []
    assert "every client is refused" in str(node.info(lambda info: info["health"] == "degraded")["problems"])
