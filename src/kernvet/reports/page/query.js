// The filter is one line of text, and every control on the page writes to it.
// Terms about one thing are alternatives; terms about different things must all hold.

const TERM = /(?:"(?:\\.|[^"\\])*"?|[^\s"])+/g;
const termsOf = (query) => query.match(TERM) ?? [];
const quoted = (text) => (/^[\w.,:/+()[\]-]+$/.test(text) ? text : JSON.stringify(text));

function unquoted(text) {
  return text.replace(/"(?:\\.|[^"\\])*"?/g, (part) => {
    try {
      return JSON.parse(part);
    } catch {
      return part.slice(1); // still being typed
    }
  });
}

// "2..8", "..8" or "2..", both ends included.
function range(text) {
  const [, low, high] = text.match(/^(.*?)\.\.(.*)$/) ?? [];
  const [least, most] = [low === "" ? -Infinity : number(low), high === "" ? Infinity : number(high)];
  return { least, most, holds: (value) => value >= least && value <= most };
}

// As a chart's bar has it, without its lower end: an error of exactly 1 is within the allowance.
function measured(name, text) {
  const { least, holds } = range(text);
  return (row) => row[name] != null && row[name] !== least && holds(row[name]);
}

const FIELDS = {
  is: (word) => (row) => row.outcome.name === word || (word === "failing" ? row.outcome.failed : word === "new" && row.isNew),
  in: (name) => (row) => row.subject.group === name,
  on: (name) => (row) => row.subject.platform === name,
  record: (name) => (row) => row.subject.record === name,
  fault: (place) => (row) => row.fault === data.faults[place - 1]?.number,
  error: (text) => measured("error", text),
  speedup: (text) => measured("speedup", text),
};

// The tables are searched once, and each row only looks its entries up.
const marked = (table, test) => Uint8Array.from(table, test);
const anyMarked = (marks, entries) => entries.some((at) => marks[at]);

function setting(knob, text) {
  const { holds } = range(text);
  const marks = marked(data.settings, ([name, value]) => name === knob && (value === text || holds(Number(value))));
  return (row) => anyMarked(marks, row.settings);
}

function words(text) {
  const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  const messages = marked(data.messages, (message) => pattern.test(message));
  const subjects = marked(data.subjects, (s) => pattern.test(`${s.group} ${s.candidate} ${s.platform}`));
  const outcomes = marked(data.outcomes, (outcome) => pattern.test(outcome.label));
  const settings = marked(data.settings, (pair) => pattern.test(pair.join("=")));
  return (row) => messages[row.message] || subjects[row.subject.at] || outcomes[row.outcome.rank]
    || anyMarked(settings, row.settings) || pattern.test(row.id);
}

// What a term is about, and its test.
function parse(term) {
  const [, name, sign, rest] = term.match(/^("(?:\\.|[^"\\])*"|[^:="]+)([:=])(.*)$/) ?? [];
  if (sign === ":" && Object.hasOwn(FIELDS, name)) return [`${name}:`, FIELDS[name](unquoted(rest))];
  const knob = sign === "=" && unquoted(name);
  if (data.settings.some(([known]) => known === knob)) return [`${name}=`, setting(knob, unquoted(rest))];
  return [term, words(unquoted(term))];
}

function select(rows, query) {
  const alternatives = new Map();
  for (const term of termsOf(query)) {
    const excluded = /^-./.test(term);
    const [about, test] = parse(excluded ? term.slice(1) : term);
    if (excluded) alternatives.set(term, [(row) => !test(row)]);
    else alternatives.set(about, [...(alternatives.get(about) ?? []), test]);
  }
  for (const tests of alternatives.values()) {
    rows = rows.filter(tests.length === 1 ? tests[0] : (row) => tests.some((test) => test(row)));
  }
  return rows;
}

// Adds the terms, or takes them out if all are there.
function toggled(query, terms) {
  const had = termsOf(query);
  const rest = had.filter((term) => !terms.includes(term));
  return (terms.every((term) => had.includes(term)) ? rest : [...rest, ...terms]).join(" ");
}
