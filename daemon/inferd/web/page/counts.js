// The last day's counts by hour, one kind at a time.

import { askJson } from "./api.js";
import { byId, html, joined, rounded, show, styled } from "./dom.js";
import { sum } from "./plots.js";
import { titleOf } from "./streams.js";

const [HOURS, HOUR_MS, EVERY_MS] = [24, 3600e3, 5000];
const chooser = byId("counts-kind");
let [askedAt, series] = [0, new Map()];

const nameOf = (row) =>
  joined([titleOf(row), row.rule ? `rule ${row.rule}` : row.line ? `${row.label} over ${row.line}, ${row.direction}` : `${row.label}${row.zone ? ` in ${row.zone}` : ""}`]);

function bars(rows) {
  const start = Date.parse(rows[0].time); // the node's hours need not begin when this browser's do
  const last = start + Math.floor((Math.max(Date.now(), Date.parse(rows.at(-1).time)) - start) / HOUR_MS) * HOUR_MS;
  const hours = Array.from({ length: HOURS }, (_, place) => last - (HOURS - 1 - place) * HOUR_MS);
  const counts = hours.map((hour) => sum(rows.filter(({ time }) => Date.parse(time) === hour).map(({ count }) => count)));
  const peak = Math.max(1, ...counts);
  const columns = hours.map((hour, place) => {
    const clock = new Date(hour).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
    const column = html("li", "", html("span", "column-bar"), place % 4 === 1 && html("span", "hour", clock));
    return Object.assign(styled(column, { "--share": `${(100 * counts[place]) / peak}%` }), { title: `${clock}: ${counts[place]}` });
  });
  return [html("p", "quiet", `${rounded(sum(counts))} in all, and at most ${rounded(Math.max(...counts))} in an hour`), html("ul", "bars", columns)];
}

function render() {
  const chosen = chooser.value;
  byId("counts-section").hidden = !series.size;
  show(chooser, [...series.keys()].sort(), (names) => names.map((name) => new Option(name, name, false, name === chosen)));
  if (series.size) show(byId("counts"), [series.get(chooser.value), new Date().getHours()], ([rows]) => bars(rows));
}

export async function showCounts({ keeps_events: keepsEvents }) {
  if (!keepsEvents || Date.now() - askedAt < EVERY_MS) return;
  askedAt = Date.now();
  const answer = await askJson(`counts?since=${Math.floor((Date.now() - (HOURS - 1) * HOUR_MS) / 1000)}`);
  if (answer) series = Map.groupBy(answer.counts, nameOf);
  render();
}

chooser.addEventListener("change", render);
