// Unpacks what __init__.py packed.

const blocks = (kind) => [...document.querySelectorAll(`script[data-holds=${kind}]`)];

async function unpack(script) {
  const text = atob(script.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

const data = {};

async function load() {
  const [meta, ...packed] = await Promise.all([...blocks("meta"), ...blocks("rows")].map(unpack));
  Object.assign(data, meta);
  data.outcomes = meta.outcomes.map(([name, label, failed], rank) => ({ name, label, failed, rank }));
  data.subjects = meta.subjects.map(([group, suite, candidate, platform, record], at) => (
    { at, group, suite, candidate, platform, record: meta.records[record] }
  ));
  data.probes = meta.probes.map(([name, status, summary, measured]) => ({ name, status, summary, measured }));
  data.rows = packed.flat().map(rowOf);
}

function rowOf([id, outcome, subject, message, settings, lineup, error, speedup, ms, fault, isNew], at) {
  return {
    at, id, message, settings, lineup, fault, isNew,
    outcome: data.outcomes[outcome],
    subject: data.subjects[subject],
    error: error === "nan" ? Infinity : number(error), // a NaN is as far out as can be
    speedup: number(speedup),
    seconds: ms && ms / 1000,
  };
}

const opened = new Map();

async function detailsOf(row) {
  const block = Math.floor(row.at / data.block);
  if (!opened.has(block)) opened.set(block, unpack(blocks("details")[block]));
  const [errors, rest] = (await opened.get(block))[row.at % data.block];
  return { errors, ...rest };
}

const nameOf = (row) => row.subject.candidate || row.id;
const probesOf = (row) => data.lineups[row.lineup].map((at) => data.probes[at]);
const configOf = (row) => row.settings.map((at) => data.settings[at]);
const passed = (outcome) => ["pass", "reduced", "interpreted"].includes(outcome.name);
const emptyTally = () => new Uint32Array(data.outcomes.length);
const present = (tally) => data.outcomes.filter((outcome) => tally[outcome.rank]);
const tallied = (tally) => present(tally).map((outcome) => `${whole(tally[outcome.rank])} ${outcome.label}`).join(", ");
const sum = (counts) => counts.reduce((total, count) => total + count, 0);
