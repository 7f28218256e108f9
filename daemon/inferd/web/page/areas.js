// A stream's zones, lines, ignored areas, crop and ground, as shapes: {kind, name, points}, in fractions of the picture.

import { svg } from "./dom.js";

export const KINDS = {
  zone: { title: "Zone", least: 3, most: 256, named: true, tone: "#ffd43b" },
  line: { title: "Line", least: 2, most: 2, named: true, tone: "#66d9e8" },
  ignore: { title: "Ignored area", least: 3, most: 256, named: false, tone: "#ff8787" },
  crop: { title: "Crop", least: 2, most: 2, named: false, tone: "#ffffff" },
  ground: { title: "Ground", least: 4, most: 16, named: false, tone: "#94e044" },
};
const ARROW = 0.07; // of the picture's height
const INSET = 1e-6;

export const shapesOf = ({ zones, lines, ignore, crop, ground }) =>
  structuredClone([
    ...zones.map(([name, points]) => ({ kind: "zone", name, points })),
    ...lines.map(([name, points]) => ({ kind: "line", name, points })),
    ...ignore.map((points) => ({ kind: "ignore", points })),
    ...(crop ? [{ kind: "crop", points: [crop.slice(0, 2), crop.slice(2)] }] : []),
    ...(ground ? [{ kind: "ground", ...ground }] : []),
  ]);

export const corners = ([[x0, y0], [x1, y1]]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];

// As the node decides it: by the box's bottom centre, and the even-odd rule.
export function standsIn(polygon, [left, , right, bottom]) {
  const [x, y] = [(left + right) / 2, bottom].map((value) => Math.min(Math.max(value, INSET), 1 - INSET));
  const crossed = polygon.filter((start, number) => {
    const [[x0, y0], [x1, y1]] = [start, polygon.at(number - 1)].sort((a, b) => a[1] - b[1]);
    return y0 <= y && y < y1 && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0);
  });
  return crossed.length % 2 === 1;
}

// From the middle of a line, the way that counts as `in`.
function arrow([[x0, y0], [x1, y1]], aspect) {
  const [dx, dy] = [(x1 - x0) * aspect, y1 - y0];
  const scale = ARROW / (Math.hypot(dx, dy) || 1);
  const at = (out, along) => [
    (x0 + x1) / 2 + ((dy * out + dx * along) * scale) / aspect,
    (y0 + y1) / 2 + (dy * along - dx * out) * scale,
  ];
  return `M${at(0, 0)}L${at(1, 0)}M${at(0.6, 0.35)}L${at(1, 0)}L${at(0.6, -0.35)}`;
}

export function outline({ kind, points }, aspect) {
  if (points.length < 2) return null;
  let d = `M${points.join("L")}`;
  if (kind === "crop") {
    const [left, top, right, bottom] = corners(points);
    d = `M-1,-1H2V2H-1ZM${left},${top}H${right}V${bottom}H${left}Z`;
  } else d += kind === "line" ? arrow(points, aspect) : "Z";
  return svg("path", { class: `area-${kind}`, stroke: KINDS[kind].tone, d });
}
