// Elements are built here and nowhere parsed, so a label or a name can only ever become text.

export const byId = (id) => document.getElementById(id);

export function html(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

const shown = new WeakMap();

// Rebuilding only on a change leaves the reader's selection, and a screen reader, in peace.
export function show(container, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(container) === key) return;
  shown.set(container, key);
  container.replaceChildren(...[build(data)].flat().filter(Boolean));
}

export const pill = (tone, text) => html("span", `pill ${tone}`, text);

export const heading = (name, details, badge) =>
  html("div", "row", html("div", "", html("h3", "", name), html("p", "quiet", joined(details))), badge);

export const joined = (parts) => parts.filter(Boolean).join(" · ");

export const percent = (fraction) => `${Math.round(fraction * 100)}%`;

export const rounded = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 100 ? 1 : 0 });

export const quantity = (value, unit) =>
  value === null || value === undefined ? ["–"] : [rounded(value), unit && html("span", "unit", unit)];

export const counted = (count, noun) => `${rounded(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "hours"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return [Math.floor(seconds / size), unit];
}

export const ago = (time) => (Date.now() - time < 2000 ? "just now" : `${duration((Date.now() - time) / 1000).join(" ")} ago`);

export const button = (content, onclick) => Object.assign(html("button", "plain", content), { type: "button", onclick });

export function when(time) {
  const moment = new Date(time);
  return moment.toDateString() === new Date().toDateString() ? moment.toLocaleTimeString() : moment.toLocaleString();
}

// A score is a share only if it is a probability, which the others beside it help to tell.
export const areShares = (scores) => scores.every((score) => score >= 0 && score <= 1.005);
export const scored = (score, beside = []) => (areShares([score, ...beside]) ? percent(score) : String(Number(score?.toPrecision(3))));
