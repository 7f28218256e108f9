// A picture with a result drawn over it: boxes, skeletons and masks.

import { html, percent, styled, svg } from "./dom.js";

const TONES = ["#3bdbc0", "#ffd43b", "#ff8fb8", "#74c0fc", "#ffa94d", "#c0eb75", "#d0a8ff", "#ff8787"];
const LIMBS = ["shoulder elbow", "elbow wrist", "shoulder hip", "hip knee", "knee ankle"];
const BONES = [
  ["left_shoulder", "right_shoulder"],
  ["left_hip", "right_hip"],
  ...["left", "right"].flatMap((side) => LIMBS.map((limb) => limb.split(" ").map((joint) => `${side}_${joint}`))),
];
const SURE_JOINT = 0.2;
// By EXIF orientation, from 1. Browsers differ on which formats they turn, so the page turns what the node did.
const TURNS = ["1,0,0,1", "-1,0,0,1", "-1,0,0,-1", "1,0,0,-1", "0,1,1,0", "0,1,-1,0", "0,-1,-1,0", "0,-1,1,0"];

export const toneOf = (found) => TONES[(found.class ?? 0) % TONES.length];
export const nameOf = (found) => found.label ?? (found.class === undefined ? "pose" : `class ${found.class}`);
export const findings = (result) => result.detections ?? result.classes ?? result.segments ?? result.poses;

export async function loadImage(source) {
  const image = new Image();
  image.src = source;
  await image.decode();
  return image;
}

// Gives the element to show. `image` has loaded.
export async function annotated(image, result) {
  const marks = [...(result.detections ?? []), ...(result.poses ?? [])].reverse(); // the best on top
  const shapes = svg(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true },
    marks.map((found) => styled(svg("g", {}, box(found), skeleton(found)), { "--tone": toneOf(found) })),
  );
  const tags = marks.filter((found) => found.box).map(boxTag);
  const { width, height, orientation = 1 } = result.image;
  styled(image, { transform: `matrix(${TURNS[orientation - 1]},0,0)`, "--stretch": orientation > 4 ? width / height : 1 });
  const picture = html("div", "picture", image, result.mask && (await tinted(result)), shapes, tags);
  return styled(picture, { "--aspect": width / height });
}

function box(found) {
  if (!found.box) return null;
  const [x, y, right, bottom] = found.box;
  return svg("rect", { class: "box", x, y, width: right - x, height: bottom - y });
}

function skeleton(found) {
  const sure = (found.keypoints ?? []).filter(({ score = 1 }) => score >= SURE_JOINT);
  const at = new Map(sure.map(({ name, x, y }) => [name, [x, y]]));
  const bones = BONES.filter((ends) => ends.every((end) => at.has(end)));
  return [
    ...bones.map(([from, to]) => svg("path", { class: "bone", d: `M${at.get(from)}L${at.get(to)}` })),
    ...[...at.values()].map((point) => svg("path", { class: "joint", d: `M${point}h0` })),
  ];
}

// A tag hangs from the side that has the more room.
const beside = (left, right) => (left > 0.6 ? { right: `${(1 - right) * 100}%` } : { left: `${left * 100}%` });

function boxTag(found) {
  const [left, top, right] = found.box;
  const tag = html("span", "tag", `${nameOf(found)} ${percent(found.score)}`);
  return styled(tag, { "--tone": toneOf(found), top: `max(0px, ${top * 100}% - 19px)`, ...beside(left, right) });
}

// The mask holds class numbers. Class 0 is the background.
async function tinted({ mask }) {
  const numbers = await loadImage(`data:image/png;base64,${mask}`);
  const canvas = Object.assign(html("canvas"), { width: numbers.width, height: numbers.height });
  const context = canvas.getContext("2d");
  context.drawImage(numbers, 0, 0);
  const pixels = context.getImageData(0, 0, canvas.width, canvas.height);
  const colours = TONES.map((tone) => [...tone.match(/\w\w/g).map((level) => parseInt(level, 16)), 140]);
  for (let at = 0; at < pixels.data.length; at += 4) {
    pixels.data.set(pixels.data[at] ? colours[pixels.data[at] % colours.length] : [0, 0, 0, 0], at);
  }
  context.putImageData(pixels, 0, 0);
  return canvas;
}
