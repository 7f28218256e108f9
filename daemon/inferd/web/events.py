"""`GET /events` and `GET /evidence/ID`: what the node's evidence store holds."""

import re
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec
from aiohttp import web

from inferd.core.evidence_view import Evidence
from inferd.core.host import Host
from inferd.errors import Status, excerpt
from inferd.util.spelling import suggestion
from inferd.web.responses import HttpError, json_response

_KEYS = ("stream", "label", "since", "until", "before", "limit")
_USUAL_EVENTS, _MOST_EVENTS = 100, 1000


class EventRoutes:
    def __init__(self, host: Host) -> None:
        self._host = host

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/events", self._events), web.get("/evidence/{id}", self._evidence)]

    async def _events(self, request: web.Request) -> web.Response:
        query = request.query
        for key in query:
            if key not in _KEYS:
                raise HttpError(Status.BAD_REQUEST, f"{excerpt(key)} is not a filter. {suggestion(key, _KEYS)}")
            if len(query.getall(key)) > 1:
                raise HttpError(Status.BAD_REQUEST, f"`{key}` is given twice. Ask for one at a time.")
        page = await self._store().events(
            stream=query.get("stream") or None,
            label=query.get("label") or None,
            since=_moment("since", query.get("since")),
            until=_moment("until", query.get("until")),
            before=_number("before", query.get("before"), 2**63 - 1),
            limit=_number("limit", query.get("limit"), _MOST_EVENTS) or _USUAL_EVENTS,
        )
        return json_response({"events": [*map(msgspec.Raw, page.events)], "next": page.next})

    async def _evidence(self, request: web.Request) -> web.Response:
        if (found := await self._store().evidence(request.match_info["id"])) is None:
            error = "the node has no such evidence. Give an event's `evidence`; the oldest make way for newer."
            raise HttpError(Status.BAD_REQUEST, error, HTTPStatus.NOT_FOUND)
        return web.Response(body=found[0], content_type=found[1])

    def _store(self) -> Evidence:
        if (store := self._host.evidence) is None:
            error = "this node keeps no events. Set `evidence: true` on a stream."
            raise HttpError(Status.BAD_REQUEST, error, HTTPStatus.NOT_FOUND)
        return store


def _moment(key: str, text: str | None) -> float | None:
    """Unix seconds, from those or from ISO 8601."""
    if not text:
        return None
    try:
        if re.fullmatch(r"[0-9.]+", text):
            if not re.fullmatch(r"(0|[0-9]{9,10})(\.[0-9]*)?", text):
                raise ValueError  # a year, a date without dashes or milliseconds would quietly match all or nothing
            return float(text)
        moment = datetime.fromisoformat(re.sub(r"(?<=:\d\d)(\.\d+)? ", r"\1+", text))  # a bare + arrives as a space
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        error = f"`{key}` is {excerpt(text)}. Give a time such as 2026-05-01T08:00:00Z, or Unix seconds."
        raise HttpError(Status.BAD_REQUEST, error) from None


def _number(key: str, text: str | None, most: int) -> int | None:
    if text and not (re.fullmatch(r"[0-9]{1,19}", text) and 1 <= int(text) <= most):
        fix = "the `next` of the last page" if key == "before" else f"a whole number from 1 to {most}"
        raise HttpError(Status.BAD_REQUEST, f"`{key}` is {excerpt(text)}. Give {fix}.")
    return int(text) if text else None
