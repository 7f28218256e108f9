// Polls the node's state once a second and shows it.

import { ask, hasToken, keepToken, pause } from "./api.js";
import { byId, heading, html, joined, pill, quantity, rounded, show } from "./dom.js";
import { plot, smoothed, sum } from "./plots.js";
import { showStreams } from "./streams.js";
import { offerModels } from "./trial.js";

const RELEASE_STATES = {
  active: ["good", "Active"],
  fetching: ["", "Fetching"],
  checking: ["", "Checking"],
  probation: ["warn", "On probation"],
  refused: ["bad", "Refused"],
  failed: ["bad", "Failed"],
  rolled_back: ["bad", "Rolled back"],
};
const main = document.querySelector("main");

function showHealth(tone, text) {
  byId("health").className = `pill ${tone}`;
  show(byId("health"), text, String);
}

function uptime(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "hours"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return [Math.floor(seconds / size), unit];
}

function figures({ metrics, history }) {
  return [
    ["Inferences", sum(Object.values(history).map(({ good }) => smoothed(good).at(-1))), "/s"],
    ["Waiting", metrics.queue_depth, ""],
    ["CPU", Math.round(metrics.cpu_percent), "%"],
    ["Memory", metrics.memory_mb, "MB"],
    ["Temperature", metrics.temperature_c, "°C"],
    ["Uptime", ...uptime(metrics.uptime_s)],
  ];
}

const figure = ([name, value, unit]) => html("div", "", html("dt", "quiet", name), html("dd", "", quantity(value, unit)));

function model({ name, task, usable, accelerators, problem, good, failed, mean_ms }) {
  const trouble = problem ? pill(usable ? "warn" : "bad", usable ? "Fallback" : "Out of service") : null;
  const failures = sum(failed) ? pill("bad", `${rounded(sum(failed))} failed`) : null;
  const plots = [
    plot({ kind: "rate", title: "Rate", unit: "/s", values: smoothed(good), failures: failed }),
    plot({ kind: "latency", title: "Latency", unit: "ms", values: mean_ms }),
  ];
  const title = html("div", "title", heading(name, [task, accelerators.join(", ")]), trouble ?? failures);
  return html("article", "entry model", title, sum(good) + sum(failed) ? plots : html("p", "quiet", "No requests"));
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
  const problems = [...info.problems, state.broker_problem].filter(Boolean);
  document.title = `${node} · inferd`;
  show(byId("node"), node, String);
  show(byId("about"), joined([`inferd ${info.version}`, info.group && `group ${info.group}`]), String);

  if (!Object.keys(info.models).length) showHealth("", "Starting");
  else if (info.health !== "ok") showHealth("warn", "Degraded");
  else if (state.broker_problem) showHealth("warn", "No broker");
  else showHealth("good", "Healthy");

  byId("problems-section").hidden = !problems.length;
  show(byId("problems"), problems, (all) => all.map((problem) => html("li", "", problem)));
  show(byId("figures"), figures(state), (all) => all.map(figure));
  const models = Object.entries(history).map(([name, series]) => ({ name, ...info.models[name], ...series }));
  show(byId("models"), models, (all) => all.map(model));
  const devices = info.accelerators.map((one) => ({ ...one, celsius: metrics.accelerator_temperatures_c[one.id] }));
  show(byId("accelerators"), devices, (all) => all.map(accelerator));
  show(byId("release"), [info.release, state.release], release);
  offerModels(state.picture_models);
  showStreams(state.streams);
}

async function logIn() {
  showHealth("", "Locked");
  main.hidden = true;
  showStreams([]);
  byId("login").hidden = false;
  byId("login-error").textContent = hasToken() ? "That is not this node's token." : "";
  byId("token").select();
  await new Promise((resume) => {
    byId("login").onsubmit = (event) => {
      event.preventDefault();
      keepToken(byId("token").value);
      resume();
    };
  });
}

for (;;) {
  const response = await ask("page/state").catch(() => null);
  if (response?.status === 401) {
    await logIn();
    continue;
  }
  const state = response?.ok ? await response.json().catch(() => null) : null;
  main.classList.toggle("stale", !state);
  if (state) {
    byId("login").hidden = true;
    main.hidden = false;
    render(state);
  } else {
    showHealth("bad", "Unreachable");
  }
  await pause(1000);
}
