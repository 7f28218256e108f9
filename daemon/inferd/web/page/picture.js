// A picture with a result drawn over it: boxes, outlines, skeletons, masks, and a stream's areas and trails.

import { KINDS, outline } from "./areas.js";
import { html, joined, scored, styled, svg } from "./dom.js";
import { placeTags } from "./tags.js";

// The fewer are taken from the front, the more they differ.
const TONES = ["#3bdbc0", "#ffd43b", "#ff7ac8", "#6c9bff", "#ff7a45", "#94e044", "#d9c2ff", "#f8f9fa"];
const BACKGROUND_TONE = "#98a2ad";
const MOST_TAGS = 40;
const LIMBS = ["shoulder elbow", "elbow wrist", "shoulder hip", "hip knee", "knee ankle"];
const BONES = [
  ["left_shoulder", "right_shoulder"],
  ["left_hip", "right_hip"],
  ...["left", "right"].flatMap((side) => LIMBS.map((limb) => limb.split(" ").map((joint) => `${side}_${joint}`))),
];
const SURE_JOINT = 0.2;
// By EXIF orientation, from 1. Browsers differ on which formats they turn, so the page turns what the node did.
const TURNS = ["1,0,0,1", "-1,0,0,1", "-1,0,0,-1", "1,0,0,-1", "0,1,1,0", "0,1,-1,0", "0,-1,-1,0", "0,-1,1,0"];

export const nameOf = (found) => found.label ?? (found.class === undefined ? "pose" : `class ${found.class}`);
export const shareOf = (found) => found.score ?? found.fraction;
const isBackground = (found) => "fraction" in found && found.class === 0 && /^_*background_*$/i.test(found.label ?? "background");

// Without the classes that would read 0%, unless that is the best there is.
export const findings = (result) =>
  result.detections ??
  result.poses ??
  (result.classes ?? result.segments)?.filter((found, place) => !place || Math.abs(shareOf(found)) >= 0.005);

// Gives each class of a result its own colour. A box keeps its class's usual one unless another has that, so that a
// stream does not flicker. A mask has no labels on it, so it takes those that differ most.
export function palette(result) {
  const [tones, free] = [new Map(), new Set(TONES)];
  const classes = new Set((findings(result) ?? []).filter((found) => !isBackground(found)).map((found) => found.class ?? 0));
  for (const number of [...classes].sort((a, b) => a - b)) {
    const unused = TONES.map((_, step) => TONES[((result.segments ? 0 : number) + step) % TONES.length]).find((tone) => free.has(tone));
    free.delete(unused);
    tones.set(number, unused ?? `hsl(${Math.round(tones.size * 137.5) % 360} 70% 55%)`);
  }
  return (found) => tones.get(found.class ?? 0) ?? BACKGROUND_TONE;
}

export async function loadImage(source) {
  const image = new Image();
  image.src = source;
  await image.decode();
  return image;
}

export const sheet = (...children) => svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true }, ...children);

// `image` has loaded, and may be shown more than once.
export function framed(image, { width, height, orientation = 1 }, ...layers) {
  const turned = { transform: `matrix(${TURNS[orientation - 1]},0,0)`, "--stretch": orientation > 4 ? width / height : 1 };
  return styled(html("div", "picture", styled(image.cloneNode(), turned), ...layers), { "--aspect": width / height });
}

// Gives the element to show.
export async function annotated({ image, result, shapes = [], trails = {} }) {
  const [toneOf, aspect] = [palette(result), result.image.width / result.image.height];
  const marks = [...(result.detections ?? []), ...(result.poses ?? [])];
  const inner = marks.flatMap((one) => within(one.then ?? {}).map((later) => styled(svg("g", {}, box(later)), { "--tone": toneOf(one) })));
  const drawn = marks.map((one) => styled(svg("g", {}, trail(trails[one.track]), box(one), skeleton(one)), { "--tone": toneOf(one) }));
  const leaders = svg("g", {});
  const tags = [
    ...marks.filter((found) => found.box).slice(0, MOST_TAGS).map((found) => [tag(caption(found), toneOf(found)), found.box.slice(0, 2)]),
    ...shapeTags(shapes.filter(({ kind }) => kind !== "ground"), result.answers),
  ];
  const drawing = sheet(shapes.map((shape) => shape.kind !== "ground" && outline(shape, aspect)), inner, drawn.reverse(), leaders); // the best on top
  const picture = framed(image, result.image, result.mask && (await tinted(result, toneOf)), drawing, tags.map(([one]) => one));
  await picture.firstChild.decode();
  const resized = new ResizeObserver(() => (picture.isConnected ? placeTags(picture, tags, leaders) : resized.disconnect()));
  resized.observe(picture);
  return picture;
}

const tag = (text, tone, kind = "") => styled(html("span", `tag ${kind}`, text), { "--tone": tone });

// Each shape's name, with its answer, and where it stands. The ground's points are numbered.
export const shapeTags = (shapes, answers) =>
  shapes.flatMap(({ name, kind, points }) => {
    const { title, tone } = KINDS[kind];
    if (kind === "ground") return points.map((point, place) => [tag(`${title} ${place + 1}`, tone, "named"), point]);
    const answer = kind === "zone" && answers && Object.hasOwn(answers, name) && spelt(answers[name] ?? "");
    return [[tag(joined([name ?? title, answer]), tone, "named"), points[0]]];
  });

export const spelt = (answer) => (typeof answer === "string" ? answer : [answer].flat().map((one) => Number(one?.toPrecision(4))).join(", "));
// What a reader or a regressor gave.
export const valueOf = (result) => result.text || (result.values && spelt(Object.values(result.values))) || null;

// What the models after a box's own made of it.
export function sequel({ answer, then }) {
  const [found, value] = [then && findings(then)?.[0], answer ?? (then && valueOf(then))];
  return value || value === 0 ? ` › ${spelt(value)}` : found ? ` › ${caption(found)}` : "";
}

const caption = (found) => `${nameOf(found)} ${found.score === null ? "" : scored(found.score)}${sequel(found)}`;
const within = (result) => (result.detections ?? []).flatMap((one) => [one, ...within(one.then ?? {})]);

const trail = (points) => points?.length > 1 && svg("path", { class: "trail", d: `M${points.join("L")}` });

function box(found) {
  if (found.polygon?.length) return svg("path", { class: "box outlined", d: `M${found.polygon.join("L")}Z` });
  if (!found.box) return null;
  const [x, y, right, bottom] = found.box;
  return svg("rect", { class: "box", x, y, width: right - x, height: bottom - y });
}

function skeleton(found) {
  const sure = (found.keypoints ?? []).filter(({ score }) => (score ?? 1) >= SURE_JOINT);
  const at = new Map(sure.map(({ name, x, y }, number) => [name ?? number, [x, y]]));
  const bones = BONES.filter((ends) => ends.every((end) => at.has(end)));
  return [
    ...bones.map(([from, to]) => svg("path", { class: "bone", d: `M${at.get(from)}L${at.get(to)}` })),
    ...[...at.values()].map((point) => svg("path", { class: "joint", d: `M${point}h0` })),
  ];
}

// The mask holds class numbers. Only the classes that the answer lists are tinted.
async function tinted(result, toneOf) {
  const numbers = await loadImage(`data:image/png;base64,${result.mask}`);
  const canvas = Object.assign(html("canvas"), { width: numbers.width, height: numbers.height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const colours = new Map();
  for (const found of (findings(result) ?? []).filter((found) => !isBackground(found))) {
    context.fillStyle = toneOf(found); // read back as #rrggbb
    colours.set(found.class, [...context.fillStyle.match(/\w\w/g).map((level) => parseInt(level, 16)), 150]);
  }
  context.drawImage(numbers, 0, 0);
  const pixels = context.getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < pixels.data.length; at += 4) pixels.data.set(colours.get(pixels.data[at]) ?? [0, 0, 0, 0], at);
  context.putImageData(pixels, 0, 0);
  return canvas;
}
