// The cases: a line each, which opens to all that the record holds of it.

const LINES = 50;

const byNumber = (name, sign) => (a, b) => (a[name] == null) - (b[name] == null) || sign * ((a[name] > b[name]) - (a[name] < b[name]));

// `order` gives a comparison; the sign is 1 on a heading's first click.
const COLUMNS = {
  verdict: { order: (sign) => (a, b) => sign * (b.isNew - a.isNew || a.outcome.rank - b.outcome.rank), cell: verdictCell },
  case: { order: (sign) => (a, b) => sign * natural(a.id, b.id), cell: caseCell },
  probes: { cell: (row) => h("span.dots", probesOf(row).map(dot)) },
  error: { order: (sign) => byNumber("error", -sign), falling: true, cell: (row) => meter(row.error) },
  speedup: { order: (sign) => byNumber("speedup", -sign), falling: true, cell: (row) => row.speedup != null && `${figure(row.speedup, 3)}×` },
  seconds: { order: (sign) => byNumber("seconds", -sign), falling: true, cell: (row) => row.seconds?.toFixed(1) },
};

const orders = new Map();

// `sort` is a column's name, with "-" before it for the other way.
function sorted(sort) {
  const name = sort.replace(/^-/, "");
  if (!Object.hasOwn(COLUMNS, name) || !COLUMNS[name].order) return sorted("verdict");
  if (!orders.has(sort)) orders.set(sort, [...data.rows].sort(COLUMNS[name].order(name === sort ? 1 : -1)));
  return orders.get(sort);
}

const statusOf = (probe) => (["ok", "failed"].includes(probe.status) ? probe.status : "idle");
const dot = (probe) => h(`i.${statusOf(probe)}`, { title: `${probe.name}: ${probe.summary}` });

function verdictCell(row) {
  return [badge(row.outcome), row.isNew > 0 && h("b.new", "new")];
}

function caseCell(row) {
  const { suite, group, record } = row.subject;
  const config = configOf(row).map((pair) => pair.join("=")).join("  ");
  const about = h("span.dim.config", [!suite && group, config, data.records.length > 1 && record].filter(Boolean).join("  ·  "));
  const message = data.messages[row.message] && h("span.message", data.messages[row.message]);
  const name = h("button.name", h("bdi", nameOf(row))); // a path leaves no room beside it
  return (suite ? [[name, message], about] : [name, message || about]).map((line) => h("div.line", line));
}

function probeList(row, errors) {
  const left = errors.map((error) => number(error) / data.scale);
  const line = (probe) => h(`div.${statusOf(probe)}`,
    h("span.dots", dot(probe)), h("span", probe.name), h("span", probe.summary), h("span", probe.measured && meter(left.shift())));
  const idle = Map.groupBy(probesOf(row).filter((probe) => statusOf(probe) === "idle"), (probe) => probe.summary);
  const skipped = ([reason, probes]) => h("p.dim", h("b", "Not run: "), probes.map(({ name }) => name).join(", "), ` (${reason})`);
  return h("div.asked", probesOf(row).map(line).filter((node) => !node.matches(".idle")), [...idle].map(skipped));
}

function caseFacts(row, { environment = {}, reduced = {}, rates = [], notes = [], limits = [], unchecked = [], speedup, interpreted, refusals, noKernel }) {
  const rate = ({ kind, count, runs, low, high }) => `${kind} in ${whole(count)} of ${whole(runs)} runs (95% interval ${percent(low)} to ${percent(high)})`;
  return facts(
    ["id", h("code", row.id)],
    ["reason", !row.outcome.failed && data.messages[row.message]],
    ["config", chips(configOf(row))],
    ["env", row.subject.suite && chips(Object.entries(environment).map(([name, value]) => [name, value ?? "unset"]))],
    ["reduced", Object.entries(reduced).map(([name, { given, used }]) => `${name} from ${given} to ${used}`).join(", ")],
    ["ran on", [row.subject.platform, interpreted && "interpreted"].filter(Boolean).join(", ")],
    ["refused", refusals && counted(refusals, "other case")],
    ["work", noKernel && "no kernel of its own ran"],
    ...rates.map((one) => ["rate", rate(one)]),
    ["speed", speedup && [speedSentence(speedup), timings(speedup)]],
    ...notes.map((note) => ["note", note]),
    ...limits.map(({ name, message, replay }) => ["limit", [`${name}: ${message} `, h("code", replay)]]),
    ...unchecked.map(({ message }) => ["unchecked", message]),
    ["record", data.records.length > 1 && row.subject.record]);
}

function caseDetails(row, details) {
  const { findings = [], cause, errors } = details;
  return h("div.details",
    h("div",
      caseFacts(row, details),
      findings.map((finding) => h("div.part", facts(...findingFacts(finding)), command(finding.replay))),
      cause && h("div.part", facts(...causeFacts(cause)), command(cause.replay))),
    probeList(row, errors));
}

function caseLine(row, names, open) {
  const line = h("tr", { onclick: () => getSelection().isCollapsed && toggle() }, names.map((name) => h(`td.${name}`, COLUMNS[name].cell(row))));
  const [body, cell, button] = [h("tbody", line), h("td", { colspan: names.length }), line.querySelector("button.name")];
  const more = h("tr.opened", cell);
  async function toggle() {
    button.setAttribute("aria-expanded", !more.parentNode);
    if (more.parentNode) return more.remove();
    body.append(more);
    fill(cell, caseDetails(row, await detailsOf(row)));
  }
  button.setAttribute("aria-expanded", false);
  if (open) toggle();
  return body;
}

function drawCases(rows, sort) {
  const names = Object.keys(COLUMNS).filter((name) => name !== "speedup" || data.rows.some((row) => row.speedup != null));
  function title(name) {
    const { order, falling = false } = COLUMNS[name];
    const way = sort.replace(/^-/, "") !== name ? null : falling === (sort === name) ? "descending" : "ascending";
    return h(`th.${name}`, { "aria-sort": way }, order ? h("button", { "data-sort": sort === name ? `-${name}` : name }, name) : name);
  }
  const table = h("table.cases", h("thead", h("tr", names.map(title))));
  const more = unfolding(table, rows, LINES, (row) => caseLine(row, names, rows.length === 1), "case");
  show("cases", heading("Cases"), rows.length ? [table, more] : h("p.dim", data.rows.length ? "No case matches the filter." : "The record holds no case."));
}
