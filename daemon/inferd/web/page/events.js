// The node's kept events, newest first and without holes. The list stands still while it is being read.

import { askJson } from "./api.js";
import { byId, html, joined, show, when } from "./dom.js";
import { forgetMedia, mediaOf } from "./event_media.js";
import { happening, subjectOf } from "./happenings.js";
import { titleOf } from "./streams.js";

const PAGE = 30;
const [list, filters, older, newer] = ["events", "event-filters", "events-older", "events-newer"].map(byId);
const keyOf = (event) => `${event.stream} ${event.boot} ${event.seq}`;
let rows = new Map();
let kinds = new Map(); // by stream
let next = null; // the `before` of the page after those shown
let [turn, busy, paged] = [0, false, false];

function row(event) {
  const sentence = html("p", "", html("b", "", subjectOf(event)), ` ${happening(event, kinds.get(event.stream))}`);
  return html("li", "row", html("div", "", sentence, html("p", "quiet", joined([titleOf(event), when(event.time)]))), mediaOf(event));
}

function fetchPage(more) {
  const given = Object.fromEntries([...new FormData(filters)].map(([key, value]) => [key, value.trim()]).filter(([, value]) => value));
  if (given.until) given.until = Date.parse(`${given.until}T23:59:59.999`) / 1000;
  return askJson(`events?${new URLSearchParams({ ...given, limit: PAGE, ...more })}`);
}

function settle(page) {
  next = page.next;
  older.hidden = next === null;
  byId("events-none").hidden = rows.size > 0;
}

async function refresh(anyway) {
  const mine = (turn += anyway);
  const page = await fetchPage();
  if (!page || mine !== turn) return;
  if (!anyway && rows.size && (paged || list.scrollTop > 0 || list.matches(":focus-within") || byId("viewer").open)) {
    newer.hidden = page.events.every((event) => rows.has(keyOf(event)));
    return;
  }
  const before = rows;
  rows = new Map(page.events.map((event) => [keyOf(event), before.get(keyOf(event)) ?? row(event)]));
  for (const [key, element] of before) if (!rows.has(key)) forgetMedia(element);
  if (String([...rows.keys()]) !== String([...before.keys()])) list.replaceChildren(...rows.values());
  [paged, newer.hidden, list.scrollTop] = [false, true, 0];
  settle(page);
}

export function showEvents({ streams, keeps_events: keepsEvents }) {
  kinds = new Map(streams.map(({ stream, kind }) => [stream, kind]));
  const chooser = filters.elements.stream;
  const chosen = chooser.value;
  show(chooser, [...kinds.keys()], (names) => [new Option("All streams", ""), ...names.map((name) => new Option(name, name, false, name === chosen))]);
  byId("events-section").hidden = !keepsEvents;
  if (busy || !keepsEvents) return;
  busy = true;
  refresh(false).finally(() => (busy = false));
}

older.addEventListener("click", async () => {
  const mine = ++turn;
  paged = true;
  const page = await fetchPage({ before: next });
  if (!page || mine !== turn) return;
  const added = page.events.map((event) => rows.set(keyOf(event), row(event)).get(keyOf(event)));
  list.append(...added);
  added[0]?.scrollIntoView({ block: "nearest" });
  settle(page);
  if (older.hidden) list.focus();
});
newer.addEventListener("click", () => refresh(true));
filters.addEventListener("input", () => refresh(true));
filters.addEventListener("submit", (event) => event.preventDefault());
