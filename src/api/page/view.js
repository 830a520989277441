import { feed, followRecords, followStatus } from "./feed.js";

/** Nobody reads more, and drawing no more is what keeps a large cluster quick. */
const MOST_ROWS = 200;
const DRAW_MS = 100;

const VIEWS = {
  all: () => true,
  conflicts: ({ addresses }) => addresses.some(({ conflict }) => conflict),
  unknown: ({ addressStatus }) => addressStatus === "pending" || addressStatus === "unobserved",
};
const REASONS = {
  pending: "An address is expected soon",
  unobserved: "No source sees its driver's address: run allocwatch agent on its node",
  host: "It shares its node's network",
};

const $ = (selector) => document.querySelector(selector);
const buttons = [...document.querySelectorAll("[data-view]")];
let view = "all";
/** Each record with the text that it is sorted and searched by. */
let entries = [];
let drawDue = false;

/** Strings become text nodes, never markup. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const span = (className, text, title = "") => element("span", { className, title }, text);
const count = (number) => number.toLocaleString("en");

function entryFor(record) {
  const { id, namespace, name, job, node, addresses } = record;
  const words = [id, namespace, name, job, node.name, ...addresses.map(({ ip }) => ip)];
  const key = `${namespace} ${name.replace(/\d+/g, (digits) => digits.padStart(10, "0"))} ${id}`;
  return { id, record, key, text: words.join(" ").toLowerCase() };
}

/** Unchanged entries keep their order, which leaves the sort next to nothing to do. */
function refreshEntries() {
  const { records, touched } = feed;
  feed.touched = new Set();
  entries = touched === null ? [] : entries.filter(({ id }) => !touched.has(id));
  for (const id of touched ?? records.keys()) if (records.has(id)) entries.push(entryFor(records.get(id)));
  entries.sort((a, b) => (a.key < b.key ? -1 : 1));
}

function row({ id, namespace, name, node, state, network, addresses, addressStatus }) {
  const chips = addresses.map(({ ip, conflict, scope, sources, task }) =>
    span(
      conflict ? "ip bad" : "ip",
      conflict ? `${ip} conflict` : ip,
      `${task === null ? "The group's" : `Task ${task}'s`}; ${scope}-scoped; from ${sources.join(", ")}`,
    ),
  );
  if (addressStatus !== "known") {
    const text = addressStatus === "host" ? `host ${node.address ?? ""}` : addressStatus;
    chips.push(span(addressStatus === "host" ? "dim" : "warn", text, REASONS[addressStatus]));
  }
  const cells = [
    [span("name", name), " ", span("dim", `${namespace} · ${id.slice(0, 8)}`, id)],
    [node.name],
    [span(state === "running" ? "" : "warn", state)],
    [network ?? ""],
    chips.flatMap((chip) => [chip, " "]),
  ];
  return element("tr", {}, ...cells.map((children) => element("td", {}, ...children)));
}

function drawTable() {
  const words = $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = entries.filter(({ text }) => words.every((word) => text.includes(word)));
  for (const button of buttons) {
    const name = button.dataset.view;
    const matches = found.filter(({ record }) => VIEWS[name](record));
    button.setAttribute("aria-pressed", name === view);
    button.classList.toggle("attention", name !== "all" && matches.length > 0);
    button.lastChild.textContent = count(matches.length);
    if (name !== view) continue;
    $("#rows").replaceChildren(...matches.slice(0, MOST_ROWS).map(({ record }) => row(record)));
    const cut = `The first ${MOST_ROWS} of ${count(matches.length)}. Search to narrow them down.`;
    $("#shown").textContent = matches.length > MOST_ROWS ? cut : matches.length === 0 ? "No allocation matches." : "";
  }
}

function change({ time, type, before, after, gained, released }) {
  const what = type === "changed" && before.state !== after.state ? after.state : type;
  return element(
    "li",
    {},
    span("dim", new Date(time).toLocaleTimeString("en-GB"), time),
    " ",
    span("name", (after ?? before).name),
    ` ${what}`,
    ...released.flatMap(({ ip }) => [" ", span("ip bad", `−${ip}`)]),
    ...gained.flatMap(({ ip }) => [" ", span("ip good", `+${ip}`)]),
  );
}

function drawHealth() {
  const { records, status, problem, stale, unauthorized } = feed;
  const sources = status?.sources ?? [];
  const tones = { ok: "good", failing: "bad" };
  $("#about").textContent =
    status === null ? "" : [status.region, status.store, status.role].filter(Boolean).join(" · ");
  $("#sources").replaceChildren(
    ...sources.map(({ name, state, message }) =>
      element("li", { className: tones[state] ?? "warn", title: message ?? "" }, `${name} ${state}`),
    ),
  );

  const failing = sources.filter(({ state }) => state === "failing").map(({ name, message }) => `${name}: ${message}`);
  const reasons = (problem === null ? [status?.problem, ...failing] : [problem]).filter(Boolean);
  const old = records !== null && (stale || problem !== null);
  const rejected = sessionStorage.getItem("token") === null ? "" : "That token is not accepted.";
  const text = [old && "Stale: this is the last that was known.", ...(unauthorized ? [rejected] : reasons)];
  const message = text.filter(Boolean).join(" ");
  // A screen reader would read it out again.
  if ($("#problem").textContent !== message) $("#problem").textContent = message;
  $("#problem").hidden = message === "";
  $("#login").hidden = !unauthorized;
  $("main").hidden = records === null;
}

function draw() {
  drawDue = false;
  drawHealth();
  if (feed.records === null || feed.touched?.size === 0) return;
  refreshEntries();
  drawTable();
  const none = element("li", { className: "dim" }, "None since this page was opened.");
  $("#changes").replaceChildren(...(feed.changes.length > 0 ? feed.changes.map(change) : [none]));
}

/** A busy feed is drawn less often the larger it is, which leaves time for typing. */
function schedule() {
  if (!drawDue) setTimeout(draw, DRAW_MS + entries.length / 200);
  drawDue = true;
}

$("#search").addEventListener("input", drawTable);
for (const button of buttons) {
  button.addEventListener("click", () => {
    view = button.dataset.view;
    drawTable();
  });
}
$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  location.reload();
});
await Promise.all([followRecords(schedule), followStatus(schedule)]);
