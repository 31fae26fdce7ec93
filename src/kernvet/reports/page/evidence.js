// One failure, as a fault's card and an opened case both show it.

const LOG_LINES = 40;

const badge = (outcome) => h(`span.badge.${outcome.name}`, outcome.label);
const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value).replace(/^(true|false)$|^null$/, python));
const python = (word) => ({ true: "True", false: "False", null: "None" })[word];

// Rows of [name, content]; those without content are left out.
const facts = (...rows) => h("dl.facts", rows.filter((row) => row?.[1]).map(([name, content]) => [h("dt", name), h("dd", content)]));

function chips(pairs, free = []) {
  const chip = ([knob, value]) => (free.includes(knob)
    ? h("span.chip.free", { title: "It fails at each value tried" }, knob, "=any")
    : h("span.chip", h("span.dim", knob, "="), spelled(value)));
  return pairs.length > 0 && h("span.chips", pairs.map(chip));
}

function command(text) {
  const code = h("code", text);
  async function copy({ target }) {
    getSelection().selectAllChildren(code); // where the clipboard is refused, the keyboard still works
    const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    fill(target, copied || document.execCommand("copy") ? "Copied" : "Selected");
  }
  return text && h("div.command", code, h("button", { onclick: copy }, "Copy"));
}

function errorMap({ map, map_axes: axes }) {
  const cells = map.flatMap((row, y) => [...row].map((digit, x) => (
    h(Number(digit) ? "rect.bad" : "rect", { x, y, width: 0.88, height: 0.88, "fill-opacity": Number(digit) ? 0.25 + digit / 12 : 1 })
  )));
  const [width, height] = [map[0].length, map.length];
  const size = { viewBox: `0 0 ${width} ${height}`, width: width * (width > 24 ? 9 : 13), role: "img" };
  return [h("svg.map", { ...size, "aria-label": "Where the wrong elements are" }, cells), h("div.dim", axes, ". Stronger red: more are wrong")];
}

function worstElement(mismatch) {
  const { output, index, exact, actual, allowed } = mismatch;
  const value = (name, text, title) => h("span", { title }, h("span.dim", name), " ", text);
  const times = Math.abs(number(actual) - number(exact)) / number(allowed);
  return h("span.values",
    h("span", output, index.length > 0 && `[${index.join(", ")}]`),
    value("exact", figure(exact, 9)),
    value("candidate", figure(actual, 9)),
    allowed != null && value("allowed", `±${figure(allowed)}`, mismatch.basis),
    allowed != null && Number.isFinite(times) && times > 1 && h("b.over", `off by ${figure(times)}× that`));
}

function size({ name, value, passes = [], fails = [] }) {
  const tried = passes.length ? `passes at ${passes.join(", ")}; fails at ${fails.join(", ")}` : fails.length > 1 && "any value tried";
  return h("div", chips([[name, value]]), " ", h("span.dim", tried));
}

function findingFacts(finding) {
  const replays = finding.replays > 0 && `; failed ${finding.replays_failed} of ${finding.replays} replays`;
  const log = finding.log?.trimEnd().split("\n").slice(-LOG_LINES).join("\n");
  return [
    ["found", [finding.message, " ", h("span.dim", "(", finding.case, replays, ")")]],
    ["sizes", finding.sizes?.length && finding.sizes.map(size)],
    ["pattern", finding.pattern],
    ...(finding.mismatches ?? []).flatMap((mismatch) => [
      ["worst", mismatch.index && worstElement(mismatch)],
      ["pattern", mismatch.pattern],
      ["map", mismatch.map?.length && errorMap(mismatch)],
    ]),
    ["hint", finding.hint],
    ["log", log && h("pre", log)],
    ["saved", finding.saved && h("code", finding.saved)],
  ];
}

function causeFacts({ condition, failed, runs, masked, smallest, irrelevant }) {
  const others = masked > 0 && `, and ${masked} more had another fault`;
  const when = condition ? [h("code.condition", condition), " ", h("span.dim", `${failed} of ${runs} such runs failed`, others)] : "not known";
  return [["when", when], ["smallest", chips(Object.entries(smallest), irrelevant)]];
}
