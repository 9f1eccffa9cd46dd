const $ = (selector) => document.querySelector(selector);
const PATIENCE = 10; // seconds
const PATIENCE_FOR_OUTCOMES = 120;

// Elements. Ids, titles and surfaces only ever become text nodes.

function make(tag, ...children) {
  const [name, className] = tag.split(".");
  const element = document.createElement(name);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function draw(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

const count = (number) => number.toLocaleString("en");
const amount = (number) =>
  number.toLocaleString("en", Math.abs(number) < 100
    ? { minimumSignificantDigits: 3, maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
const percent = (share) => `${(100 * share).toFixed(2)}%`;
const date = (instant) => `${instant.slice(0, 16).replace("T", " ")} UTC`;
const named = (id, title) => (title ? `${title} (${id})` : id);

function link(kind, id, title) {
  const anchor = make("a", make("bdi", named(id, title)));
  anchor.href = "#" + new URLSearchParams({ [kind]: id });
  return anchor;
}

const item = (row, ...note) => [link("item", row.item, row.title), make("small", ...note)];
const section = (heading, ...parts) => make("section", make("h3", heading), ...parts);

function list(tag, entries, ifEmpty) {
  if (!entries.length) return make("p", ifEmpty);
  return make(tag, ...entries.map((parts) => make("li", ...parts)));
}

function table(header, rows) {
  const line = ([name, ...cells]) =>
    make("tr", make("th", make("bdi", name)), ...cells.map((cell) => make("td", cell)));
  const head = make("thead", make("tr", ...header.map((name) => make("th", name))));
  return make("div.scrolls", make("table", head, make("tbody", ...rows.map(line))));
}

// A section of which the server has sent only the first rows. `more` asks for those from an offset.
function pagedSection(heading, first, more, entry, ifEmpty) {
  const [title, button] = [make("h3"), make("button", "Show more")];
  const entries = list("ul", first.rows.map(entry), ifEmpty);
  let shown = 0;
  const tally = ({ rows, total }) => {
    shown += rows.length;
    button.hidden = shown >= total || !rows.length;
    title.textContent = `${heading} (${shown < total ? `${count(shown)} of ` : ""}${count(total)})`;
  };
  button.onclick = async () => {
    button.disabled = true;
    try {
      const next = await more(shown);
      entries.append(...next.rows.map((row) => make("li", ...entry(row))));
      tally(next);
      tell("");
    } catch (error) {
      tell(error.message);
    }
    button.disabled = false;
  };
  tally(first);
  return make("section", title, entries, button);
}

// The server. Its key lasts as long as the tab, so a reload keeps it.

let key = "";
try {
  key = sessionStorage.getItem("key") ?? "";
} catch {} // storage may be switched off

let waiting = 0;

async function ask(path, values = {}, patience = PATIENCE) {
  // A header takes bytes, and the server compares the key's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = key ? { Authorization: `Bearer ${bytes}` } : {};
  const signal = AbortSignal.timeout(1000 * patience);
  let response, text;
  $("#loading").hidden = !++waiting;
  try {
    response = await fetch(`${path}?${new URLSearchParams(values)}`, { headers, signal });
    text = await response.text();
  } catch {
    throw new Error(signal.aborted
      ? `The server has not answered in ${patience} seconds. Reload to try again.`
      : "The server cannot be reached. Check that it is running, and reload.");
  } finally {
    $("#loading").hidden = !--waiting;
  }
  $("#unlock").hidden = response.status !== 401;
  if (response.status === 401) {
    $("#key").select();
    throw new Error(key ? "That API key is wrong. Try again." : "Enter the server's API key.");
  }
  let answer = null;
  try {
    answer = JSON.parse(text);
  } catch {} // as from a proxy
  if (response.ok && answer) return answer;
  throw new Error(typeof answer?.detail === "string" ? answer.detail
    : `The server gave no usable answer (status ${response.status}). It may be down or restarting.`);
}

function tell(problem) {
  $("#problem").textContent = problem;
  $("#problem").hidden = !problem;
}

// The front view.

const lastUpdate = (run) => (run.updated ? `last updated ${date(run.updated)}` : "never updated");

function facts(pairs) {
  const lines = pairs.filter(([, value]) => value);
  return make("dl", ...lines.flatMap(([name, value]) => [make("dt", name), make("dd", value)]));
}

function runSection(run, { health, store, sizes, against, where }) {
  const bad = (text) => make("span.bad", text);
  return section("The run", facts([
    ["Model", run.model],
    ["Learned from", Object.entries(sizes).map(([name, n]) => `${count(n)} ${name}`).join(", ")],
    ["Last update", run.updated ? `${date(run.updated)}, number ${health.updates}` : "None so far"],
    ["Its folder", health.folder !== "ok" && bad("Unreadable, so the earlier run is served")],
    ["Item table", health.items !== "ok" && bad("Unreadable, so the last good one is used")],
    ["Event store", health.store === "up" ? `${store.kind}, up` : bad(`${store.kind}, down`)],
    ["Posted events", `${count(store.unlearned)} wait for the next update`],
    ["Served lists", store.records_lists ? "Recorded" : "Not recorded"],
    ["Split test", against && `Against ${against}`],
    ["The other run", health.against === "unreadable" && bad("Unreadable")],
    ["Every list has", where.join(", ")],
  ]));
}

function chart({ metric, dates, series }) {
  const [width, height, left, right, top, bottom] = [400, 190, 46, 388, 10, 165];
  const most = Math.max(...series.flatMap(({ values }) => values)) || 1;
  const x = (n) => left + (right - left) * (dates.length > 1 ? n / (dates.length - 1) : 0.5);
  const y = (value) => bottom - ((bottom - top) * value) / most;
  const label = (x, y, anchor, text) => draw("text", { x, y, "text-anchor": anchor }, text);
  const grid = [0, most / 2, most].flatMap((value) => [
    draw("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    label(left - 6, y(value) + 4, "end", value.toFixed(3)),
  ]);
  const ends = dates.length > 1 ? [[0, "start"], [dates.length - 1, "end"]] : [[0, "middle"]];
  const axis = ends.map(([n, anchor]) => label(x(n), height - 6, anchor, dates[n].slice(0, 10)));
  const lines = series.map(({ name, values }, number) => {
    const points = [...values.entries()].filter(([, value]) => value !== null);
    const dots = points.map(([n, value]) => draw("circle", { cx: x(n), cy: y(value), r: 2.5 },
      draw("title", {}, `${name}: ${value.toFixed(4)}, ${date(dates[n])}`)));
    const line = draw("polyline", { points: points.map(([n, v]) => `${x(n)},${y(v)}`).join(" ") });
    return draw("g", { class: `series-${number}` }, line, ...dots);
  });
  const frame = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${metric} by update` };
  const legend = series.map(({ name, values }, number) =>
    make(`span.series-${number}`, `● ${name} ${values.at(-1)?.toFixed(4) ?? ""}`));
  return [draw("svg", frame, ...grid, ...axis, ...lines.reverse()), make("p.legend", ...legend)];
}

function checksSection(checks) {
  if (!checks) return section("Update checks", make("p", "No update has had new rows to check on."));
  const about = `${checks.metric} on each update's new rows, before they were learned.`;
  return section("Update checks", ...chart(checks), make("small", about));
}

function outcomesOf(report) {
  if (!report.first_list) {
    return [make("p", "No user's list is recorded. Start the server with --log-lists or --against.")];
  }
  const forms = Object.entries({ value_per_user: amount, events_per_user: amount, hit_rate: percent });
  const header = ["Value per user", "Events per user", "Hit rate"];
  const row = (label, found) => [
    label,
    ...forms.map(([name, form]) => (found[name] === null ? "" : form(found[name]))),
    count(found.users),
    count(found.lists),
  ];
  const arms = Object.entries(report.arms);
  const rows = arms.map(([arm, found]) => row(arm === "a" ? "a: the run" : `b: ${report.against}`, found));
  if (report.difference?.hit_rate.interval) {
    const cells = (text) => [...forms.map(([name, form]) => text(report.difference[name], form)), "", ""];
    rows.push(["a − b", ...cells((each, form) => form(each.estimate))]);
    rows.push(["95% interval", ...cells((each, form) => each.interval.map(form).join(" to "))]);
  }
  const surfaces = arms.flatMap(([arm, found]) =>
    Object.entries(found.surface).map(([name, figures]) => row(`${name}, ${arm}`, figures)));
  surfaces.sort(([one], [other]) => one.localeCompare(other));
  const about = `Lists from ${date(report.first_list)} to ${date(report.last_list)}. ` +
    `A hit is an event on a listed item within ${report.window}.`;
  return [
    make("p.verdict", report.summary),
    table(["Arm", ...header, "Users", "Lists"], rows),
    surfaces.length ? table(["Surface", ...header, "Users", "Lists"], surfaces) : "",
    make("small", about),
  ];
}

// Counting a million lists takes a while, so the rest of the view does not wait for it.
function outcomesSection() {
  const content = make("div", make("p", "Counting…"));
  ask("outcomes", {}, PATIENCE_FOR_OUTCOMES).then(outcomesOf).then(
    (parts) => content.replaceChildren(...parts),
    (error) => content.replaceChildren(make("p.bad", error.message)),
  );
  return make("section.wide", make("h3", "Outcomes"), content);
}

// The views. Each gives the run, its subject and its sections.

function reason(row) {
  const words = {
    because: "Because of ",
    "similar-text": "Described like ",
    again: "Had before",
    trending: "Popular lately",
  };
  const source = row.reason_item ? [link("item", row.reason_item, row.reason_title)] : [];
  return [words[row.reason] ?? "", ...source];
}

function event(row) {
  const notes = [row.time && date(row.time), row.kind, !row.is_learned && "not learned yet"];
  const text = notes.filter(Boolean).join(" · ");
  if (row.is_offered) return item(row, text);
  return [make("bdi", row.item), make("small", `${text} · an item that this run does not offer`)];
}

function matches(found, text) {
  const more = (side) => async (offset) => (await ask("page/search", { text, offset }))[side];
  return [
    pagedSection("Users", found.users, more("users"), (id) => [link("user", id)], "No user matches."),
    pagedSection("Items", found.items, more("items"), (row) => item(row), "No item matches."),
  ];
}

const views = {
  async front() {
    const [state, found] = await Promise.all([ask("page/front"), ask("page/search")]);
    const sections = [runSection(state.run, state), checksSection(state.checks), outcomesSection()];
    return [state.run, "Overview", ...sections, ...matches(found, "")];
  },
  async search(text) {
    const found = await ask("page/search", { text });
    const sections = matches(found, text);
    if (!found.users.total) sections.reverse();
    return [found.run, text ? `Matches for ${text}` : "All users and items", ...sections];
  },
  async user(id) {
    const { run, list: rows, arm, is_fallback, ...first } = await ask("page/user", { id });
    const asPart = ({ events, history }) => ({ total: events, rows: history });
    const history = asPart(first);
    const notices = [
      !history.total && "This user is unknown: there is no event of theirs. They get the list of any new visitor.",
      history.total && is_fallback && "These are popular items, and not the model's own choice for this user.",
      arm && `In the split test, this user is in arm ${arm}.`,
    ];
    const more = (offset) => ask("page/history", { id, offset }).then(asPart);
    const listed = rows.map((row) => item(row, ...reason(row)));
    return [
      run,
      `${history.total ? "User" : "Unknown user"} ${id}`,
      ...notices.filter(Boolean).map((text) => make("p.notice", text)),
      section("Recommendations", list("ol", listed, "No item is left.")),
      pagedSection("History", history, more, event, "No events."),
    ];
  },
  async item(id) {
    const { run, title, features, list: rows } = await ask("page/item", { id });
    const cells = Object.entries(features).map(([name, value]) => [value, make("small", name)]);
    const similar = rows.map((row) => item(row, row.score.toPrecision(3)));
    return [
      run,
      title ? named(id, title) : `Item ${id}`,
      section("Similar items", list("ol", similar, "The model finds no item like this one.")),
      section("Features", list("ul", cells, "The item table does not have it.")),
    ];
  },
};

// Moving between views. A new one starts at the top, and going back returns to where one was.

const scrolled = new Map();
let [latest, visit] = [0, null];
history.scrollRestoration = "manual";

async function show() {
  const turn = ++latest;
  const [name, value] = [...new URLSearchParams(location.hash.slice(1))][0] ?? [];
  const view = Object.hasOwn(views, name) ? name : "front";
  scrolled.set(visit, scrollY);
  if (!history.state) history.replaceState(Math.random(), "");
  visit = history.state;
  if (view === "search") $("#text").value = value;
  $("main").setAttribute("aria-busy", true);

  let [run, subject, sections, problem] = [null, "", [], ""];
  try {
    [run, subject, ...sections] = await views[view](value);
  } catch (error) {
    problem = error.message;
  }
  if (turn !== latest) return;
  tell(problem);
  if (run) $("#run").textContent = `${run.name}: ${run.model}, ${lastUpdate(run)}`;
  document.title = [subject || value, run?.name, "graphrec"].filter(Boolean).join(" · ");
  $("#subject").textContent = subject;
  $("main").replaceChildren(...sections);
  $("main").setAttribute("aria-busy", false);
  if (turn > 1 && !problem) $("#subject").focus({ preventScroll: true });
  scrollTo(0, scrolled.get(visit) ?? 0);
}

$("#search").addEventListener("submit", (submitted) => {
  submitted.preventDefault();
  history.pushState(null, "", "#" + new URLSearchParams({ search: $("#text").value.trim() }));
  show();
});
$("#unlock").addEventListener("submit", (submitted) => {
  submitted.preventDefault();
  key = $("#key").value.trim();
  try {
    sessionStorage.setItem("key", key);
  } catch {}
  show();
});
addEventListener("popstate", show);
show();
