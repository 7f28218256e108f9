"""What the node has kept: `GET /events`, `/counts`, `/evidence/ID` and `/clips/ID`."""

import asyncio
import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from http import HTTPStatus
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
from aiohttp import hdrs, web

from inferd.core.evidence_view import Evidence
from inferd.core.host import Host
from inferd.errors import Status, excerpt
from inferd.files.clips import clip_path
from inferd.util.spelling import suggestion
from inferd.web.counts import as_csv, table
from inferd.web.responses import HttpError, json_response

_FIELDS = ("event", "zone", "rule", "answer", "sender")
_KEYS = ("stream", "label", *_FIELDS, "since", "until", "before", "limit")
_EVENTS = ("enter", "leave", "cross", "dwell", "answer", "rule")
_MOST_COUNTS = 500_000
_USUAL_EVENTS, _MOST_EVENTS = 100, 1000


class EventRoutes:
    def __init__(self, host: Host) -> None:
        self._host = host

    def routes(self) -> list[web.RouteDef]:
        files = web.get("/evidence/{id}", self._evidence), web.get("/clips/{id}", self._clip)
        return [web.get("/events", self._events), web.get("/counts", self._counts), *files]

    async def _events(self, request: web.Request) -> web.Response:
        query = await self._query(request, _KEYS)
        _choice(query, "event", _EVENTS)
        page = await self._store().events(
            stream=query.get("stream") or None,
            label=query.get("label") or None,
            since=_moment("since", query.get("since")),
            until=_moment("until", query.get("until")),
            before=_number("before", query.get("before"), 2**63 - 1),
            limit=_number("limit", query.get("limit"), _MOST_EVENTS) or _USUAL_EVENTS,
            fields={key: query[key] for key in _FIELDS if query.get(key)},
        )
        return json_response({"events": [*map(msgspec.Raw, page.events)], "next": page.next})

    async def _counts(self, request: web.Request) -> web.Response:
        query = await self._query(request, ("stream", "by", "since", "until", "format"))
        by, form = _choice(query, "by", ("hour", "day")), _choice(query, "format", ("json", "csv"))
        zone = ZoneInfo(name) if (name := self._host.manifest.node.timezone) else None
        since, until = _moment("since", query.get("since"), zone), _moment("until", query.get("until"), zone, True)
        span = -math.inf if since is None else since, math.inf if until is None else until
        if (counts := await self._store().counts(query.get("stream") or None, *span, _MOST_COUNTS + 1)) is None:
            raise HttpError(Status.UNAVAILABLE, "the counts cannot be read just now. See the node's problems.")
        if len(counts) > _MOST_COUNTS:
            raise HttpError(Status.TOO_LARGE, f"that is over {_MOST_COUNTS:,} rows. Give `stream`, `since` or `until`.")
        rows = await asyncio.to_thread(table, counts, zone, by == "day")
        if form == "csv":
            return web.Response(body=await asyncio.to_thread(as_csv, rows), content_type="text/csv", charset="utf-8")
        return json_response({"by": by, "counts": rows})

    async def _clip(self, request: web.Request) -> web.FileResponse:
        path = clip_path(Path(self._host.manifest.node.state_dir), request.match_info["id"].removesuffix(".mp4"))
        if path is None or not await asyncio.to_thread(path.exists):
            error = "the node has no such clip. It is there once `after_s` is over, until newer ones need its room."
            raise HttpError(Status.BAD_REQUEST, error, HTTPStatus.NOT_FOUND)
        return web.FileResponse(path, headers={hdrs.CONTENT_TYPE: "video/mp4"})

    async def _query(self, request: web.Request, keys: Sequence[str]) -> Mapping[str, str]:
        query, streams = request.query, self._host.workload.streams or {}
        for key in query:
            if key not in keys:
                raise HttpError(Status.BAD_REQUEST, f"{excerpt(key)} is not a filter. {suggestion(key, keys)}")
            if len(query.getall(key)) > 1:
                raise HttpError(Status.BAD_REQUEST, f"`{key}` is given twice. Ask for one at a time.")
        if (stream := query.get("stream")) and stream not in streams:
            store = self._store()
            if not (
                (await store.events(stream=stream, limit=1)).events
                or await store.counts(stream, -math.inf, math.inf, 1)
            ):
                error = f"this node has no stream {excerpt(stream)}. {suggestion(stream, streams)}"
                raise HttpError(Status.BAD_REQUEST, error, HTTPStatus.NOT_FOUND)
        return query

    async def _evidence(self, request: web.Request) -> web.Response:
        if (found := await self._store().evidence(request.match_info["id"])) is None:
            error = "the node has no such evidence. Give an event's `evidence`; the oldest make way for newer."
            raise HttpError(Status.BAD_REQUEST, error, HTTPStatus.NOT_FOUND)
        headers = {"Inferd-Sighting": found.sighting.decode()} if found.sighting else {}
        return web.Response(body=found.data, content_type=found.media_type, headers=headers)

    def _store(self) -> Evidence:
        if (store := self._host.evidence) is None:
            error = "this node has no streams, and so no events."
            raise HttpError(Status.BAD_REQUEST, error, HTTPStatus.NOT_FOUND)
        return store


def _choice(query: Mapping[str, str], key: str, choices: Sequence[str]) -> str:
    if (given := query.get(key) or choices[0]) not in choices:
        raise HttpError(Status.BAD_REQUEST, f"`{key}` cannot be {excerpt(given)}. {suggestion(given, choices)}")
    return given


def _moment(key: str, text: str | None, zone: tzinfo | None = UTC, is_end: bool = False) -> float | None:
    """Unix seconds, from those or from ISO 8601. A bare date is in `zone`, and with `is_end` stands for its end."""
    if not text:
        return None
    try:
        if re.fullmatch(r"[0-9.]+", text):
            if not re.fullmatch(r"(0|[0-9]{9,10})(\.[0-9]*)?", text):
                raise ValueError  # a year, a date without dashes or milliseconds would quietly match all or nothing
            return float(text)
        moment = datetime.fromisoformat(re.sub(r"(?<=:\d\d)(\.\d+)? ", r"\1+", text))  # a bare + arrives as a space
        if len(text) <= len("2026-05-01"):
            return (moment.replace(tzinfo=zone) + timedelta(days=is_end)).timestamp() - is_end
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        error = f"`{key}` is {excerpt(text)}. Give a time such as 2026-05-01T08:00:00Z, or Unix seconds."
        raise HttpError(Status.BAD_REQUEST, error) from None


def _number(key: str, text: str | None, most: int) -> int | None:
    if text and not (re.fullmatch(r"[0-9]{1,19}", text) and 1 <= int(text) <= most):
        fix = "the `next` of the last page" if key == "before" else f"a whole number from 1 to {most}"
        raise HttpError(Status.BAD_REQUEST, f"`{key}` is {excerpt(text)}. Give {fix}.")
    return int(text) if text else None
