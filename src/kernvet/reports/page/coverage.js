// What was run, and how it came out: for a suite each pair of knobs' values, for files each candidate and probe.

const MOST_KNOBS = 32;
const MOST_LEVELS = 8;
const CANDIDATES = 24;

const natural = new Intl.Collator("en", { numeric: true }).compare;
const knobsBySuite = new Map();
let chosenSuite = null; // "" for the files

// A knob's values, each a level of its own if they are few. Each level has a label, a term and its entries in the table.
function levelsOf(knob, entries) {
  const value = (at) => data.settings[at][1];
  const numeric = entries.every((at) => Number.isFinite(Number(value(at))));
  entries.sort(numeric ? (a, b) => value(a) - value(b) : (a, b) => natural(value(a), value(b)));
  const level = (label, part, term = label) => ({ knob, label, entries: part, term: term && `${quoted(knob)}=${quoted(term)}` });
  const single = (at) => level(value(at), [at]);
  if (entries.length <= MOST_LEVELS) return entries.map(single);
  if (!numeric) return [...entries.slice(0, 5).map(single), level(`${whole(entries.length - 5)} others`, entries.slice(5), null)];
  const inner = entries.slice(1, -1);
  const thirds = [0, 1, 2].map((n) => inner.slice(Math.round((n * inner.length) / 3), Math.round(((n + 1) * inner.length) / 3)));
  const span = (part) => level(`${value(part[0])}..${value(part.at(-1))}`, part);
  return [single(entries[0]), ...thirds.map(span), single(entries.at(-1))];
}

// From all of a suite's cases, so that the matrix keeps its shape under a filter.
function knobsOf(suite) {
  if (!knobsBySuite.has(suite)) {
    const used = new Uint8Array(data.settings.length);
    for (const row of data.rows) if (row.subject.suite && row.subject.group === suite) for (const at of row.settings) used[at] = 1;
    const entries = new Map();
    data.settings.forEach(([knob], at) => used[at] && (entries.get(knob) ?? entries.set(knob, []).get(knob)).push(at));
    knobsBySuite.set(suite, [...entries].map(([knob, part]) => levelsOf(knob, part)));
  }
  return knobsBySuite.get(suite);
}

// Gives the tally of any two levels.
function countPairs(levels, rows) {
  const [size, kinds] = [levels.length, data.outcomes.length];
  const levelOf = new Int16Array(data.settings.length).fill(-1);
  levels.forEach((level, place) => level.entries.forEach((at) => (levelOf[at] = place)));
  const [counts, held] = [new Uint32Array(size * size * kinds), new Int16Array(size)];
  for (const { settings, outcome } of rows) {
    let length = 0;
    for (const at of settings) if (levelOf[at] >= 0) held[length++] = levelOf[at];
    for (let i = 0; i < length; i++) {
      for (let j = 0; j <= i; j++) counts[(outcome.rank * size + held[i]) * size + held[j]]++;
    }
  }
  return (...pair) => {
    const [a, b] = pair.map((level) => levels.indexOf(level));
    return emptyTally().map((_, rank) => counts[(rank * size + a) * size + b] + (a === b ? 0 : counts[(rank * size + b) * size + a]));
  };
}

// Green only if something passed, and nothing there failed or went unjudged.
function pairCell(pair, tally) {
  const [kinds, count] = [present(tally), (test) => sum(data.outcomes.filter(test).map(({ rank }) => tally[rank]))];
  const title = `${[...new Set(pair)].map(({ knob, label }) => `${knob}=${label}`).join(", ")}: ${tallied(tally) || "no case"}`;
  if (!kinds.length) return h("td.empty", { title });
  const [failures, passes] = [count(({ failed }) => failed), count(passed)];
  const term = pair.every((level) => level.term) ? [...new Set(pair)].map((level) => level.term).join(" ") : null;
  const attributes = { title, "data-term": term };
  if (!failures) {
    const worst = kinds.find(({ name }) => name !== "skipped") ?? kinds[0];
    return h(`td.${passed(worst) ? "held" : `open.${worst.name}`}`, attributes, brief(passed(worst) ? passes : tally[worst.rank]));
  }
  const share = failures / (failures + passes);
  const text = failures + passes < 100 ? `${failures}/${failures + passes}` : share < 0.01 ? "<1%" : `${Math.floor(100 * share)}%`;
  return h(share === 1 ? "td.broke.all" : "td.broke", { ...attributes, style: { "--share": percent(0.12 + 0.45 * share) } }, text);
}

function pairMatrix(suite, rows) {
  const varied = knobsOf(suite).filter((levels) => levels.length > 1);
  const knobs = varied.slice(0, MOST_KNOBS);
  const fixed = knobsOf(suite).filter((levels) => levels.length === 1).map(([{ knob, label }]) => `${knob}=${label}`);
  const tallyOf = countPairs(knobs.flat(), rows);
  const cells = (level, others) => [h("td.gap"), others.map((other) => pairCell([other, level], tallyOf(other, level)))];
  const body = knobs.map((levels, place) => h("tbody", levels.map((level, at) => h("tr",
    at === 0 && h("th.knob", { rowspan: levels.length, title: level.knob }, level.knob),
    h("th", { title: level.label }, level.label),
    [[level], ...knobs.slice(0, place)].map((others) => cells(level, others))))));
  const across = knobs.slice(0, -1);
  const foot = h("tfoot",
    h("tr", h("td", { colspan: 3 }), h("th.up", h("span", "alone")), across.map((levels) => (
      [h("td.gap"), levels.map(({ label }) => h("th.up", { title: label }, h("span", label)))]))),
    h("tr", h("td", { colspan: 4 }), across.map((levels) => (
      [h("td.gap"), h("th.knob", { colspan: levels.length, title: levels[0].knob }, levels[0].knob)]))));
  return [
    knobs.length > 0 && [
      h("div.wide", h("table.matrix", body, foot)),
      legend(["broke", "failed, of those judged"], ["held", "passed"], ["open.not-run", "not run or not judged"], ["empty", "no case: invalid, or not drawn"]),
    ],
    fixed.length > 0 && h("p.dim", `In every case: ${fixed.join(", ")}`),
    varied.length > MOST_KNOBS && h("p.dim", `Not shown: ${varied.slice(MOST_KNOBS).map(([{ knob }]) => knob).join(", ")}`),
  ];
}

function probeMatrix(rows) {
  const shown = rows.slice(0, CANDIDATES);
  const names = [...new Set(shown.flatMap(probesOf).map(({ name }) => name))];
  function cell(row, name) {
    const probe = probesOf(row).find((one) => one.name === name);
    const [look, mark] = { ok: ["held", "ok"], failed: ["broke.all", "fail"] }[probe?.status] ?? ["empty", ""];
    return h(`td.${look}`, { title: `${name}: ${probe?.summary ?? "not run"}` }, mark);
  }
  const line = (row) => h("tr",
    h("th.path", { title: row.id, "data-query": quoted(row.id) }, h("bdi", nameOf(row))), h("td.gap"),
    names.map((name) => cell(row, name)), h("td.gap"), h("td.word", badge(row.outcome)));
  const head = h("thead", h("tr", h("td", { colspan: 2 }), names.map((name) => h("th.up", h("span", name)))));
  return [
    h("div.wide", h("table.matrix", head, h("tbody", shown.map(line)))),
    legend(["broke.all", "failed"], ["held", "held"], ["empty", "not run"]),
    rows.length > CANDIDATES && h("p.dim", `The first ${CANDIDATES} of ${whole(rows.length)}, in the order of the cases below.`),
  ];
}

const legend = (...keys) => h("p.legend", keys.map(([look, meaning]) => h("span", h(`i.${look}`), meaning)));

function drawCoverage(rows) {
  const suiteOf = ({ subject }) => (subject.suite ? subject.group : "");
  const suites = [...new Set(rows.map(suiteOf))];
  const suite = suites.includes(chosenSuite) ? chosenSuite : suites[0];
  const own = suites.length > 1 ? rows.filter((row) => suiteOf(row) === suite) : rows;
  function choose({ target }) {
    chosenSuite = suites[target.selectedIndex];
    drawCoverage(rows);
  }
  const options = suites.map((name) => h("option", { selected: name === suite ? "" : null }, name || "candidate files"));
  const choice = suites.length > 1 && h("select", { onchange: choose, "aria-label": "Coverage of" }, options);
  const about = h("span.dim", suite ? "each pair of knobs' values" : "each candidate and probe");
  show("coverage", rows.length > 0 && [heading("Coverage", about, choice), suite ? pairMatrix(suite, own) : probeMatrix(own)]);
}
