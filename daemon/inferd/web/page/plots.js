// Small plots: of one value a second from zero up to its peak, and of a sensor's values beside its limits.

import { html, quantity, rounded, svg, when } from "./dom.js";

const LONGEST_GAP_S = 10;
const SMOOTHING_S = 5;

export const sum = (values) => values.reduce((total, value) => total + value, 0);

// Counts a second are too jagged to read at low rates.
export const smoothed = (counts) =>
  counts.map((_, second) => {
    const recent = counts.slice(Math.max(0, second + 1 - SMOOTHING_S), second + 1);
    return sum(recent) / recent.length;
  });

// Runs of [x, y] points, which bridge a few seconds without a value and break at more.
function stretches(values, top) {
  const found = [];
  values.forEach((value, second) => {
    if (value === null) return;
    if (!found.length || second - found.at(-1).at(-1)[0] > LONGEST_GAP_S) found.push([]);
    found.at(-1).push([second, (100 - (value / top) * 94).toFixed(1)]);
  });
  return found;
}

function curve(values, top) {
  const parts = stretches(values, top);
  const line = parts.map((points) => `M${points.join("L")}`).join("");
  const dots = parts.filter((points) => points.length === 1).map(([point]) => `M${point}h0`).join("");
  const area = parts.map((points) => `M${points[0][0]},100L${points.join("L")}V100Z`).join("");
  return Object.entries({ area, line, "line dot": dots }).map(([kind, d]) => d && svg("path", { class: kind, d }));
}

export function plot({ kind, title, unit, values, failures = [] }) {
  const peak = Math.max(0, ...values);
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${values.length - 1} 100`, preserveAspectRatio: "none", role: "img" },
    svg("title", {}, `${title}: at most ${rounded(peak)} ${unit} in the last two minutes`),
    peak && curve(values, peak),
    failures.map((count, second) => count && svg("path", { class: "line failed", d: `M${second},100v-14` })),
  );
  const now = html("b", "", quantity(values.findLast((value) => value !== null), unit));
  const caption = html("figcaption", "", html("span", "quiet", title), now);
  return html("figure", `plot ${kind}`, caption, html("span", "peak", peak ? rounded(peak) : ""), drawing);
}

// `points` are [Unix seconds, value], and `limits` are [name, value].
export function trendPlot(points, limits) {
  const [times, values] = [points.map(([time]) => time), [...points, ...limits].map(([, value]) => value)];
  const [low, high, first, last] = [Math.min(...values), Math.max(...values), times[0], times.at(-1)];
  const y = (value) => (high > low ? 95 - (90 * (value - low)) / (high - low) : 50).toFixed(1);
  const places = points.map(([time, value]) => [last > first ? ((100 * (time - first)) / (last - first)).toFixed(2) : 100, y(value)]);
  const [least, most] = [low, high].map((value) => Number(value.toPrecision(3)));
  const drawing = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" },
    svg("title", {}, `From ${least} to ${most}, since ${when(first * 1000)}`),
    limits.map(([, value]) => svg("path", { class: "line limit", d: `M0,${y(value)}H100` })),
    svg("path", { class: "line", d: `M${places.join("L")}` }),
    svg("path", { class: "line dot", d: `M${places.at(-1)}h0` }),
  );
  const scale = html("span", "peak scale", html("span", "", String(most)), html("span", "", String(least)));
  return html("figure", "plot trend", html("figcaption", "quiet", `Since ${when(first * 1000)}`), scale, drawing);
}
