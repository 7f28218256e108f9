// A stream's whole entry in the manifest, with the shapes as they are drawn.

import { KINDS, corners } from "./areas.js";

const NAME = /^[^\s/+#\p{Cc}]([^/+#\p{Cc}]{0,62}[^\s/+#\p{Cc}])?$/u; // as the manifest has it
const NOT_TEXT = /^(y|n|yes|no|on|off|true|false|null)$/i;
const UNPRINTABLE = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;
const HIDDEN_SOURCE = "*keep_your_own  # it may hold a password, so it is not shown"; // which does not load as it is

const quoted = (text) => JSON.stringify(text).replace(UNPRINTABLE, (one) => `\\u${one.charCodeAt().toString(16).padStart(4, "0")}`);
const word = (text) => (/^[a-z]\w*$/i.test(text) && !NOT_TEXT.test(text) ? text : quoted(text));

function flow(value) {
  if (typeof value === "string") return word(value);
  if (typeof value === "number") return String(value).replace(/^(-?\d+)e/, "$1.0e");
  if (Array.isArray(value)) return `[${value.map(flow).join(", ")}]`;
  return value instanceof Object ? `{${Object.entries(value).map(([key, item]) => `${word(key)}: ${flow(item)}`).join(", ")}}` : String(value);
}

function hasArea(points) {
  const [[x0, y0]] = points;
  return points.some(([x1, y1]) => points.some(([x2, y2]) => Math.abs((x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)) > 1e-9));
}

// Why a shape cannot go into the manifest yet, if it cannot. What it `was` there is right, whatever it looks like.
export function fault(shape, shapes) {
  const { kind, name, points, metres, was } = shape;
  const { least, named } = KINDS[kind];
  if (points.length < least) return `Needs ${least - points.length} more ${least - points.length > 1 ? "points" : "point"}.`;
  const [across, down] = [0, 1].map((axis) => points[0][axis] !== points[1][axis]);
  const hasSize = { line: across || down, crop: across && down }[kind] || hasArea(points);
  if (!hasSize && String(points) !== String(was?.points)) return "Has no size. Move its points apart.";
  if (named && name !== was?.name && !NAME.test(name)) return "Name it in up to 64 characters, without '/', '+' or '#'.";
  if (named && shapes.find((other) => other.kind === kind && other.name === name) !== shape) return "Another has this name.";
  if (metres?.flat().includes(null)) return "Give each point's place on a plan, in metres.";
  return null;
}

// `keys` are the entry's others.
export function toYaml(stream, keys, shapes) {
  const sound = (kind) => shapes.filter((shape) => shape.kind === kind && !fault(shape, shapes));
  const block = (title, rows) => (rows.length ? [`${title}:`, ...rows.map((row) => `  ${row}`)] : []);
  const byName = (kind) => sound(kind).map(({ name, points }) => `${word(name)}: ${flow(points)}`);
  const { rules = {}, ...others } = keys;
  const rows = [
    ...Object.entries(others).map(([key, value]) => `${key}: ${key === "source" && value === null ? HIDDEN_SOURCE : flow(value)}`),
    ...sound("crop").map(({ points }) => `crop: ${flow(corners(points))}`),
    ...block("zones", byName("zone")),
    ...block("lines", byName("line")),
    ...block("ignore", sound("ignore").map(({ points }) => `- ${flow(points)}`)),
    ...block("ground", sound("ground").flatMap(({ points, metres }) => [`points: ${flow(points)}`, `metres: ${flow(metres)}`])),
    ...block("rules", Object.entries(rules).map(([name, rule]) => `${word(name)}: ${flow(rule)}`)),
  ];
  return block(word(stream), rows).map((row) => `  ${row}\n`).join("");
}
