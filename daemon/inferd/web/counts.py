"""Hourly counts as the rows of a table."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import Any

from inferd.core.evidence_view import Count, Counted
from inferd.util.spreadsheets import as_cell

_COLUMNS = ("time", *Counted._fields, "count")


def table(counts: Iterable[Count], zone: tzinfo | None, by_day: bool) -> list[dict[str, Any]]:
    """An hour has its offset, so the one that comes twice at the end of daylight saving is two rows."""
    totals: Counter[tuple[str, Counted]] = Counter()
    for hour, counted, total in counts:
        local = datetime.fromtimestamp(hour, UTC).astimezone(zone)
        totals[(local.date() if by_day else local).isoformat(), counted] += total
    rows = ((time, *(one or None for one in counted), total) for (time, counted), total in totals.items())
    return [dict(zip(_COLUMNS, row, strict=True)) for row in rows]


def as_csv(rows: Iterable[dict[str, Any]]) -> bytes:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_COLUMNS)
    writer.writerows([as_cell(one) if isinstance(one, str) else one for one in row.values()] for row in rows)
    return text.getvalue().encode()
