// The live view of one model: charts from /metrics, and tables of its slots and stages.
import { getJson, request } from "./api.js";
import { CHART_POINTS, chart } from "./chart.js";
import { byId, element, update } from "./dom.js";

export const POLL_SECONDS = 1;

const share = (part, whole) => (whole > 0 ? (100 * part) / whole : null);

// Each series is a function of the latest metrics (`now`), and of how they have grown since the
// sample before (`grown`), where `seconds` is one of them.
const CHARTS = [
  { title: "Tokens a second", series: {
    generated: (now, grown) => grown("generated_tokens_total") / grown("seconds"),
  } },
  { title: "Rows computed a second", series: {
    "in all": (now, grown) => grown("computed_tokens_total") / grown("seconds"),
  } },
  { title: "Slots and queue", series: {
    running: (now) => now.running_sequences,
    waiting: (now) => now.waiting_requests,
  } },
  { title: "KV pool", unit: "%", top: 100, series: {
    "in use": (now) => share(now.kv_used_tokens, now.kv_capacity_tokens),
    cached: (now) => share(now.kv_idle_tokens, now.kv_capacity_tokens),
  } },
  { title: "Cache hits", unit: "%", top: 100, series: {
    "of all prompt tokens": (now) => share(now.cached_tokens_total, now.prompt_tokens_total),
  } },
  { title: "Speculation", unit: "%", top: 100, series: {
    "of all guesses were right": (now) => share(now.spec_accepted_tokens_total, now.spec_proposed_tokens_total),
  } },
];

let watched = null;
let samples = [];
let metricsRefused = false;

const unescape = (text) => text.replace(/\\(.)/g, (_, next) => (next === "n" ? "\n" : next));

function readMetrics(text, model) {
  const sample = { seconds: performance.now() / 1000, stages: [] };
  for (const [, name, list, value] of text.matchAll(/^baton_(\w+)\{(.*)\} (\S+)$/gm)) {
    const pairs = [...list.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)];
    const labels = Object.fromEntries(pairs.map(([, key, quoted]) => [key, unescape(quoted)]));
    if (labels.model !== model) continue;
    const owner = labels.stage ? (sample.stages[labels.stage] ??= { host: labels.host }) : sample;
    owner[name] = Number(value);
  }
  return sample;
}

// A counter that falls has started again, with its model.
const growth = (now, before) => (name) => Math.max(now[name] - (before ?? now)[name], 0);

function drawCharts() {
  const readings = (read) => samples.map((now, at) => read(now, growth(now, samples[at - 1])))
    .map((value) => (Number.isFinite(value) ? value : null));
  update(byId("charts"), CHARTS.map(({ series, ...rest }) => chart({
    ...rest,
    seconds: CHART_POINTS * POLL_SECONDS,
    series: Object.entries(series).map(([name, read]) => ({ name, readings: readings(read) })),
  })));
}

function drawTable(id, titles, rows, footer) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, String(cell))));
  const last = footer ? [element("tr", {}, element("td", { colspan: titles.length }, footer))] : [];
  update(byId(id), [row("th", titles), ...rows.map((cells) => row("td", cells)), ...last]);
}

function drawSlots(slots) {
  const busy = slots.filter((slot) => slot.is_processing);
  drawTable("slots", ["Slot", "Phase", "Prompt", "Cached", "Generated"], busy.map((slot) => [
    slot.id,
    slot.phase,
    ...("prompt_tokens" in slot ? [
      `${Math.min(slot.computed_tokens, slot.prompt_tokens)} of ${slot.prompt_tokens}`,
      slot.cached_tokens,
      slot.generated_tokens,
    ] : ["another key's", "", ""]),
  ]), `${slots.length - busy.length} of ${slots.length} are idle`);
}

function drawStages(now, before) {
  drawTable("stages", ["Stage", "Host", "Layers", "State", "Busy"], now.stages.map((stage, at) => {
    const busy = growth(stage, before?.stages[at])("stage_compute_seconds_total");
    return [
      at,
      stage.host,
      stage.stage_end_layer ? `${stage.stage_first_layer}–${stage.stage_end_layer - 1}` : "none",
      stage.stage_ready ? "ready" : "awaited",
      `${Math.min(Math.round(share(busy, growth(now, before)("seconds")) ?? 0), 100)}%`,
    ];
  }));
}

// Null for a key that may not see them, which is then not refused again at every poll.
async function fetchMetrics() {
  try {
    return metricsRefused ? null : await (await request("metrics")).text();
  } catch (error) {
    if (error.status !== 403) throw error;
    metricsRefused = true;
    return null;
  }
}

// A model that is not loaded has none.
const fetchSlots = (model) => getJson(`slots?model=${encodeURIComponent(model)}`)
  .catch((error) => (error.status === 404 ? [] : Promise.reject(error)));

export async function refreshMonitor(model) {
  const metrics = await fetchMetrics();
  if (metrics === null) {
    byId("monitor-note").textContent = "The charts and the stages need a key given with --admin-key.";
    drawSlots(await fetchSlots(model));
    return;
  }
  const now = readMetrics(metrics, model);
  samples = [...(model === watched ? samples : []), now].slice(-CHART_POINTS);
  watched = model;
  byId("monitor-note").textContent = now.model_loaded ? "" : "This model is loaded when it is first used.";
  drawCharts();
  drawStages(now, samples.at(-2));
  drawSlots(now.model_loaded ? await fetchSlots(model) : []);
}
