// Errors, probes, timings and platforms, of the cases that the filter lets through.

// Finest near 1, where a pass is about to become a failure.
const ERROR_EDGES = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 5, 10, 100, 1e3, 1e4, 1e6];
const SPEEDUP_EDGES = [0.1, 0.2, 0.33, 0.5, 0.67, 0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.25, 1.5, 2, 3, 5, 10];
const TIMINGS = 3;
const PLACES = 6;

function stack(tally, side) {
  const part = ({ name, rank }) => h(`i.${name}`, { style: { "flex-grow": tally[rank] } });
  return h(`span.stack.${side}`, present(tally).map(part));
}

function histogram(rows, name, edges, sides) {
  const bins = [...edges, Infinity].map(emptyTally);
  for (const row of rows) {
    let at = 0;
    while (row[name] > edges[at]) at++;
    bins[at][row.outcome.rank]++;
  }
  const most = Math.max(...bins.map(sum));
  function bar(tally, at) {
    const [span, total, edge] = [`${edges[at - 1] ?? ""}..${edges[at] ?? ""}`, sum(tally), edges[at]];
    const attributes = { title: `${span}: ${tallied(tally) || "none"}`, "data-term": `${name}:${span}`, disabled: total ? null : "" };
    return h(edge === 1 ? "button.limit" : "button", { ...attributes, style: { "--height": percent(total / most) } },
      total > 0 && [h("small", brief(total)), stack(tally, "up")],
      at % 2 === 0 && h("span.tick", edge < 1000 ? edge : compact(edge)));
  }
  return [h("div.sides", sides.map((side) => h("span", side))), h(`div.histogram.${name}`, bins.map(bar))];
}

// On a log scale from 0.01 to 100, with the limit in the middle.
function meter(error) {
  const style = { "--at": percent(clamp((Math.log10(error) + 2) / 4)) };
  return error != null && h(error > 1 ? "span.meter.over" : "span.meter", h("i", { style }), h("span", figure(error)));
}

function drawErrors(rows) {
  const judged = rows.filter((row) => row.error != null);
  const nearest = judged.reduce((most, row) => (passed(row.outcome) && !(most?.error >= row.error) ? row : most), null);
  show("errors", judged.length > 0 && [
    heading("Error", h("span.dim", "each case's worst, over its allowance")),
    histogram(judged, "error", ERROR_EDGES, ["within", "beyond"]),
    nearest && h("p.dim", `The pass nearest the limit is at ${figure(nearest.error)}: `,
      h("button.link", { "data-query": quoted(nearest.id) }, nameOf(nearest))),
  ]);
}

function countProbes(rows) {
  const [lineups, each] = [new Uint32Array(data.lineups.length), new Uint32Array(data.probes.length)];
  for (const row of rows) lineups[row.lineup]++;
  lineups.forEach((count, lineup) => count && data.lineups[lineup].forEach((at) => (each[at] += count)));
  const probes = new Map();
  data.probes.forEach(({ name, status }, at) => {
    if (!each[at]) return;
    if (!probes.has(name)) probes.set(name, { name, ok: 0, failed: 0 });
    if (status === "ok" || status === "failed") probes.get(name)[status] += each[at];
  });
  return [...probes.values()];
}

function drawProbes(rows) {
  const probes = countProbes(rows);
  const [ran, idle] = [true, false].map((wanted) => probes.filter(({ ok, failed }) => ok + failed > 0 === wanted));
  function line({ name, ok, failed }) {
    const parts = [["wrong", failed, "failed"], ["pass", ok, "held"], ["idle", rows.length - ok - failed, "not run"]].filter((part) => part[1]);
    const bar = h("span.stack.across", parts.map(([look, count]) => h(`i.${look}`, { style: { "flex-grow": count } })));
    return [h("span", name), bar, h("span.dim", parts.map(([, count, word]) => `${whole(count)} ${word}`).join(", "))];
  }
  show("probes", probes.length > 0 && [
    heading("Probes"), h("div.bars", ran.map(line)),
    idle.length > 0 && h("p.dim", `Not run in any case: ${idle.map(({ name }) => name).join(", ")}`),
  ]);
}

// Both sides on one axis from zero: a line for the range, a box for the middle half, a tick for each quantile.
function timings(speedup) {
  const sides = ["reference", "candidate"].map((side) => {
    const median = speedup[`${side}_seconds`];
    return { side, median, times: speedup[`${side}_times`]?.length ? speedup[`${side}_times`] : [median] };
  });
  const longest = Math.max(...sides.flatMap(({ times }) => times));
  const end = Math.min(longest, 3 * Math.max(...sides.map(({ median }) => median))); // one stall must not flatten the rest
  const x = (seconds) => percent(clamp(seconds / end) * 0.99);
  function strip({ side, median, times }) {
    const [low, high] = [0.25, 0.75].map((share) => times[Math.round(share * (times.length - 1))]);
    const name = side === "reference" && speedup.baseline && speedup.baseline !== "eager" ? speedup.baseline : side;
    const spread = `${duration(times[0])} to ${duration(times.at(-1))}`;
    const drawn = h(`svg.${side}`, { width: "100%", height: 16, "aria-hidden": true },
      h("line.axis", { x1: 0, x2: "100%", y1: 8, y2: 8 }),
      h("line", { x1: x(times[0]), x2: x(times.at(-1)), y1: 8, y2: 8 }),
      h("rect", { x: x(low), width: x(Math.min(high, end) - low), y: 2, height: 12 }),
      times.map((time) => h("line", { x1: x(time), x2: x(time), y1: 4, y2: 12 })),
      h("line.median", { x1: x(median), x2: x(median), y1: 0, y2: 16 }));
    return [h("span.dim", name), h("span", { title: spread }, drawn), h("span", duration(median))];
  }
  const beyond = longest > end && `, longest ${duration(longest)}`;
  return h("div.bars.timings", sides.map(strip), h("div.ends", h("span", "0"), h("span", duration(end), beyond)));
}

function speedSentence({ median, low, high, pairs, noisy, precision, cache }) {
  const caveats = [
    low <= 1 && high >= 1 && "; no measurable difference",
    noisy && "; the machine was noisy",
    precision && `; the baseline in ${precision}`,
    cache && cache !== "warm" && `; ${cache} cache`,
  ];
  return [h("b", `${figure(median, 3)}×`), " ", h("span.dim", `95% interval ${figure(low, 3)} to ${figure(high, 3)}, ${pairs} pairs`, caveats)];
}

function drawSpeed(rows) {
  const timed = rows.filter((row) => row.speedup != null);
  const list = h("div.timed");
  function entry(row) {
    const node = h("div");
    const name = h("button.link", { "data-query": quoted(row.id) }, nameOf(row));
    const reduced = row.outcome.name === "reduced" && h("span.dim", "; at reduced size");
    detailsOf(row).then(({ speedup }) => fill(node, h("div", name), h("div", speedSentence(speedup), reduced), timings(speedup)));
    return node;
  }
  show("speed", timed.length > 0 && [
    heading("Speed", h("span.dim", "the baseline's time over the candidate's")),
    timed.length > TIMINGS && histogram(timed, "speedup", SPEEDUP_EDGES, ["slower", "faster"]),
    list, unfolding(list, timed, TIMINGS, entry, "timing"),
  ]);
}

function breakdown(rows, title, field, key) {
  const bySubject = new Map();
  for (const { subject, outcome } of rows) (bySubject.get(subject) ?? bySubject.set(subject, emptyTally()).get(subject))[outcome.rank]++;
  const tallies = new Map();
  for (const [{ [key]: name }, tally] of bySubject) tallies.set(name, tally.map((count, rank) => count + (tallies.get(name)?.[rank] ?? 0)));
  tallies.delete(""); // what was not run has no platform
  const worstFirst = [...tallies].map(([name, tally]) => ({ name, tally, worst: present(tally)[0].rank })).sort((a, b) => a.worst - b.worst);
  const line = ({ name, tally }) => h("div.row",
    h("button.link", { title: name, "data-term": `${field}:${quoted(name)}` }, h("bdi", name)),
    stack(tally, "across"), h("span.dim", tallied(tally)));
  const list = h("div.bars");
  return tallies.size > 1 && [heading(title), list, unfolding(list, worstFirst, PLACES, line, "row")];
}

function drawPlaces(rows) {
  const kinds = [["By suite or problem", "in", "group"], ["By platform", "on", "platform"], ["By record", "record", "record"]];
  const varied = kinds.filter(([, , key]) => data.subjects.some((subject) => subject[key] && subject[key] !== data.subjects[0][key]));
  show("places", varied.map((kind) => breakdown(rows, ...kind)));
}
