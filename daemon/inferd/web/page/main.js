// Polls the node's state once a second and shows it.

import { ask, dropToken, keepToken, pause, tryToken } from "./api.js";
import { showCounts } from "./counts.js";
import { byId, duration, heading, html, joined, pill, quantity, rounded, show } from "./dom.js";
import { showEvents } from "./events.js";
import { showCondition, showHealth, showSilence } from "./health.js";
import { plot, smoothed, sum } from "./plots.js";
import { showSilentStreams, showStreams } from "./streams.js";
import { forgetFailure, offerModels } from "./trial.js";

const RELEASE_STATES = {
  active: ["good", "Active"],
  fetching: ["", "Fetching"],
  checking: ["", "Checking"],
  shadow: ["", "In shadow"],
  probation: ["warn", "On probation"],
  refused: ["bad", "Refused"],
  failed: ["bad", "Failed"],
  rolled_back: ["bad", "Rolled back"],
};
const main = document.querySelector("main");
const PATIENCE_MS = 4000;

function figures({ metrics, history }) {
  return [
    ["Inferences", sum(Object.values(history).map(({ good }) => smoothed(good).at(-1))), "/s"],
    ["Waiting", metrics.queue_depth, ""],
    ["CPU", Math.round(metrics.cpu_percent), "%"],
    ["Memory", metrics.memory_mb, "MB"],
    ["Temperature", metrics.temperature_c, "°C"],
    ["Uptime", ...duration(metrics.uptime_s)],
  ];
}

const figure = ([name, value, unit]) => html("div", "", html("dt", "quiet", name), html("dd", "", quantity(value, unit)));

function model({ name, task, usable, accelerators, problem, good, failed, mean_ms, error }) {
  const trouble = problem ? pill(usable ? "warn" : "bad", usable ? "Fallback" : "Out of service") : null;
  const failures = sum(failed) ? pill("bad", `${rounded(sum(failed))} failed`) : null;
  const plots = [
    plot({ kind: "rate", title: "Rate", unit: "/s", values: smoothed(good), failures: failed }),
    plot({ kind: "latency", title: "Latency", unit: "ms", values: mean_ms }),
  ];
  const title = html("div", "title", heading(name, [task, accelerators.join(", ")]), trouble ?? failures);
  const cause = sum(failed) > 0 && html("div", "error cause", `The last failure: ${error}`);
  return html("article", "entry model", title, sum(good) + sum(failed) ? plots : html("p", "quiet", "No requests"), cause);
}

function accelerator({ id, product, usable, problem, celsius }) {
  const badge = pill(usable ? "good" : "bad", usable ? "Ready" : "Unusable");
  const details = [product, celsius !== undefined && `${rounded(celsius)} °C`];
  return html("article", "entry", heading(id, details, badge), problem && html("p", "error", problem));
}

// `status` is the payload of `release/status`, which only a node with `fleet` has. Its `error` is among the problems.
function release([running, status]) {
  const name = running ? `Release ${running}` : "Local manifest";
  if (!status) return heading(name, []);
  const { state, wanted, running_target: target, fetched_percent: fetched } = status;
  const [tone, text] = RELEASE_STATES[state] ?? ["", state];
  const subject = wanted && wanted !== running ? `${wanted}: ` : "";
  return heading(name, [target?.replace(":", " "), fetched && `${fetched}% fetched`], pill(tone, subject + text));
}

function render(state) {
  const { node, info, metrics, history } = state;
  document.title = `${node} · inferd`;
  show(byId("node"), node, String);
  show(byId("about"), joined([`inferd ${info.version}`, info.group && `group ${info.group}`]), String);
  showCondition(state);
  show(byId("figures"), figures(state), (all) => all.map(figure));
  const models = Object.entries(history).map(([name, series]) => ({ name, ...info.models[name], ...series, error: state.errors[name] }));
  show(byId("models"), models, (all) => all.map(model));
  const devices = info.accelerators.map((one) => ({ ...one, celsius: metrics.accelerator_temperatures_c[one.id] }));
  show(byId("accelerators"), devices, (all) => all.map(accelerator));
  show(byId("release"), [info.release, state.release], release);
  offerModels(state.picture_models);
  showStreams(state.streams);
  showEvents(state);
  showCounts(state);
}

async function logIn() {
  showHealth("", "Locked");
  main.hidden = true;
  showStreams([]);
  byId("login").hidden = false;
  document.querySelector("dialog[open]")?.close();
  byId("login-error").textContent = { typed: "That is not this node's token.", kept: "The node's token has changed." }[dropToken()] ?? "";
  byId("token").oninput = () => (byId("login-error").textContent = "");
  byId("token").select();
  await new Promise((resume) => {
    byId("login").onsubmit = (event) => {
      event.preventDefault();
      tryToken(byId("token").value);
      byId("login-error").textContent = "";
      resume();
    };
  });
}

let heardAt = null;
for (;;) {
  const response = await ask("page/state", { timeoutMs: PATIENCE_MS }).catch(() => null);
  if (response?.status === 401) {
    await logIn();
    continue;
  }
  const state = response?.ok ? await response.json().catch(() => null) : null;
  if (state) {
    if (main.hidden || main.classList.contains("stale")) forgetFailure();
    heardAt = Date.now();
    keepToken();
    byId("login").hidden = true;
    main.hidden = false;
    render(state);
  } else {
    showSilence(heardAt);
    showSilentStreams();
  }
  main.classList.toggle("stale", !state);
  await pause(1000);
}
