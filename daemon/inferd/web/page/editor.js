// Drawing a stream's areas on its frame, by mouse, touch or keyboard. It gives YAML, and sends the node nothing.

import { askJson } from "./api.js";
import { KINDS, outline, shapesOf } from "./areas.js";
import { button, byId, html, percent, styled, svg } from "./dom.js";
import { framed, shapeTags, sheet } from "./picture.js";
import { placeTags } from "./tags.js";
import { fault, toYaml } from "./yaml.js";

const REACH_PX = { touch: 20, mouse: 9, pen: 9 };
const DRAG_PX = 6;
const EDGE_PX = 5; // a point this near the picture's edge is on it, so that a zone holds those whose feet are cut off
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HINTS = {
  zone: "Mark its corners, then finish. An object is in a zone when its feet are.",
  line: "Mark its two ends. Crossing it along the arrow counts as “in”.",
  ignore: "Mark its corners, then finish. Nothing inside counts.",
  crop: "Mark two opposite corners. The model looks only there.",
  ground: "Mark four or more spots on flat ground, finish, and give each one's place in metres.",
};
const [dialog, stage, output] = ["editor", "editor-stage", "editor-yaml"].map(byId);
const drafts = new Map(); // by stream, so that closing the editor by mistake loses nothing

let draft, shapes, aspect, drawing, picture, yamlOf;
let open = null; // the shape that takes the next point
let cursor = [0.5, 0.5];
let press = null; // a pointer that is down: where it began, and the point that it holds

const tool = () => dialog.querySelector("[name=tool]:checked").value;
const tidy = (value) => Math.round(Math.min(1, Math.max(0, value)) * 1000) / 1000;

export async function edit(stream, areas, { image, result }) {
  const [key, keys] = [JSON.stringify([stream, areas]), await askJson(`page/entries/${encodeURIComponent(stream)}`)];
  if (!keys) return;
  const drawn = shapesOf(areas).map((shape) => ({ ...shape, was: structuredClone(shape) }));
  if (!drafts.has(key)) drafts.set(key, { shapes: drawn, past: [] });
  draft = drafts.get(key);
  [shapes, open, drawing, aspect] = [draft.shapes, null, sheet(), result.image.width / result.image.height];
  yamlOf = () => toYaml(stream, keys, shapes);
  picture = framed(image, result.image, drawing);
  stage.replaceChildren(picture);
  byId("editor-title").textContent = `Draw on ${stream}`;
  byId("editor-stream").textContent = `${stream}:`;
  dialog.showModal();
  changed();
}

// Call it before each change.
const remember = () => draft.past.push(structuredClone({ shapes, open }));

function addPoint(point) {
  const kind = tool();
  if (String(open?.points.at(-1)) === String(point)) return;
  if (!press?.dragged) remember();
  if (!open) {
    if (kind === "crop" || kind === "ground") shapes.filter((shape) => shape.kind === kind).forEach(remove);
    let number = 1;
    while (shapes.some(({ name }) => name === `${kind}${number}`)) number += 1;
    shapes.push((open = { kind, name: KINDS[kind].named ? `${kind}${number}` : undefined, points: [] }));
  }
  open.points.push(point);
  if (kind === "ground") (open.metres ??= []).push([null, null]);
  if (open.points.length === KINDS[kind].most) open = null;
  changed();
}

function finish() {
  if (open && open.points.length < KINDS[open.kind].least) {
    remember();
    remove(open);
  }
  open = null;
  changed();
}

function undo() {
  if (!draft.past.length) return;
  ({ shapes, open } = draft.past.pop());
  draft.shapes = shapes;
  if (open) dialog.querySelector(`[name=tool][value=${open.kind}]`).checked = true;
  changed();
}

function remove(shape) {
  shapes.splice(shapes.indexOf(shape), 1);
  if (open === shape) open = null;
}

function changed() {
  byId("editor-hint").textContent = HINTS[tool()];
  byId("editor-finish").disabled = !open;
  byId("editor-undo").disabled = !draft.past.length;
  byId("editor-shapes").replaceChildren(...shapes.map(row));
  redraw();
}

function redraw() {
  const handles = shapes.flatMap(({ kind, points }) => points.map((at) => svg("path", { class: "handle", stroke: KINDS[kind].tone, d: `M${at}h0` })));
  const crosshair = svg("path", { class: "cursor", d: `M${cursor[0]},0V1M0,${cursor[1]}H1` });
  const [tags, leaders, faults] = [shapeTags(shapes), svg("g", {}), shapes.map((shape) => fault(shape, shapes))];
  drawing.replaceChildren(...shapes.map((shape) => outline(shape, aspect)).filter(Boolean), leaders, ...handles, crosshair);
  picture.replaceChildren(picture.firstChild, drawing, ...tags.map(([tag]) => tag));
  placeTags(picture, tags, leaders);
  byId("editor-shapes").querySelectorAll(".error").forEach((note, number) => (note.textContent = faults[number]));
  output.value = yamlOf();
  const isWhole = !faults.some(Boolean);
  Object.assign(byId("editor-copy"), { disabled: !isWhole, textContent: isWhole ? "Copy" : "Mend the shapes above to copy" });
}

// All that is typed at one visit is one step to undo.
function field(properties, take) {
  const input = Object.assign(html("input"), properties);
  let isNew = true;
  input.onblur = () => (isNew = true);
  input.oninput = () => {
    if (isNew) remember();
    isNew = false;
    take(input);
    byId("editor-undo").disabled = false;
    redraw();
  };
  return input;
}

function spotRow(spot, place) {
  const fields = ["across", "along"].map((way, axis) =>
    field({ type: "number", step: "any", value: spot[axis] ?? "", placeholder: `m ${way}`, ariaLabel: `Point ${place + 1}, metres ${way}` }, (input) => {
      spot[axis] = input.value === "" ? null : input.valueAsNumber;
    }),
  );
  return html("div", "row", html("span", "quiet spot", `Point ${place + 1}`), fields);
}

function row(shape) {
  const { title, named, tone } = KINDS[shape.kind];
  const name = named && field({ value: shape.name, ariaLabel: `${title}'s name`, spellcheck: false }, (input) => (shape.name = input.value.trim()));
  const drop = button("Delete", () => {
    remember();
    remove(shape);
    changed();
    stage.focus();
  });
  const kind = styled(html("span", "kind", title), { "--tone": tone });
  return html("li", "", html("div", "row", kind, name || html("div"), drop), shape.metres?.map(spotRow), html("p", "error"));
}

function pointAt({ clientX, clientY }) {
  const { x, y, width, height } = picture.getBoundingClientRect();
  const snapped = (offset, size) => (offset < EDGE_PX ? 0 : offset > size - EDGE_PX ? 1 : tidy(offset / size));
  return [snapped(clientX - x, width), snapped(clientY - y, height)];
}

const apartPx = (a, b) => Math.hypot((a[0] - b[0]) * picture.clientWidth, (a[1] - b[1]) * picture.clientHeight);

// A drag moves the corner that it began on, or else draws from end to end. A tap adds a point, even on another shape's.
stage.addEventListener("pointerdown", (event) => {
  if (event.button || !event.isPrimary) return;
  const from = pointAt(event);
  const near = shapes.flatMap(({ points }) => points).filter((point) => apartPx(point, from) < (REACH_PX[event.pointerType] ?? 9));
  press = { from, held: near.sort((a, b) => apartPx(a, from) - apartPx(b, from))[0], dragged: false };
  stage.setPointerCapture(event.pointerId);
});
stage.addEventListener("pointermove", (event) => {
  if (!press || !event.isPrimary) return;
  const at = pointAt(event);
  if (!press.dragged && apartPx(at, press.from) < DRAG_PX) return;
  if (!press.dragged) remember();
  press.dragged = true;
  if (!press.held) {
    if (!open && KINDS[tool()].most === 2) addPoint(press.from);
    addPoint((press.held = at));
  }
  press.held.splice(0, 2, ...at);
  redraw();
});
stage.addEventListener("pointerup", (event) => {
  if (!press || !event.isPrimary) return;
  const { from, held, dragged } = press;
  press = null;
  if (dragged) return changed();
  if (held && open?.points.includes(held) && open.points.length >= KINDS[open.kind].least) finish();
  else addPoint([...(held ?? from)]);
});
stage.addEventListener("pointercancel", () => (press = null));

stage.addEventListener("keydown", (event) => {
  const move = MOVES[event.key];
  const action = { " ": () => addPoint([...cursor]), Enter: finish, Backspace: undo }[event.key];
  if (!move && !action) return;
  event.preventDefault();
  if (action) return action();
  cursor = cursor.map((value, axis) => tidy(value + move[axis] * (event.shiftKey ? 0.1 : 0.01)));
  byId("editor-cursor").textContent = `${percent(cursor[0])} across, ${percent(cursor[1])} down`;
  redraw();
});

byId("editor-tools").addEventListener("change", finish);
byId("editor-finish").addEventListener("click", finish);
byId("editor-undo").addEventListener("click", undo);
byId("editor-copy").addEventListener("click", ({ target }) => {
  output.select();
  // `navigator.clipboard` is absent on a page served over plain HTTP, as a node's is.
  target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
});
