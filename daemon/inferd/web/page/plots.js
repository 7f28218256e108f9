// A small plot of one value a second, from zero up to its peak.

import { html, quantity, rounded, svg } from "./dom.js";

// The stretches of `values` between nulls, each as [x, y] points.
function stretches(values, top) {
  const found = [[]];
  values.forEach((value, second) => {
    if (value === null) found.push([]);
    else found.at(-1).push([second, (100 - (value / top) * 90).toFixed(1)]);
  });
  return found.filter((points) => points.length);
}

function curve(values, top, classes = "") {
  const parts = stretches(values, top);
  const line = parts.map((points) => `M${points.join("L")}h0`).join("");
  const area = parts.map((points) => `M${points[0][0]},100L${points.join("L")}V100Z`).join("");
  return svg("g", { class: classes }, svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line }));
}

export function plot({ kind, title, unit, now, values, failures = [] }) {
  const peak = Math.max(0, ...values, ...failures);
  const summary = `${title}: at most ${rounded(peak)} ${unit} in the last two minutes`;
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${values.length - 1} 100`, preserveAspectRatio: "none", role: "img" },
    svg("title", {}, summary),
    peak && curve(values, peak),
    peak && curve(failures.map((count) => count || null), peak, "failed"),
  );
  const caption = html("span", "quiet", peak ? `${title}, peak ${rounded(peak)}` : title);
  return html("figure", `plot ${kind}`, html("figcaption", "", caption, html("b", "", quantity(now, unit))), drawing);
}
