// A card for each fault, worst first.

const CARDS = 4;

function card(fault, at) {
  const { cause, example, finding } = fault;
  const outcome = data.outcomes.find(({ name }) => name === fault.verdict) ?? data.outcomes[0];
  const cases = fault.cases ? h("button.link", { "data-query": `fault:${at + 1}` }, fault.extent) : h("span.dim", fault.extent);
  return h(`article.panel.fault.${outcome.name}`,
    h("div.heading", badge(outcome), h("h3", breakable(fault.name), h("span.dim", fault.subject && ` · ${fault.subject}`)), cases),
    facts(
      ...(cause ? causeFacts(cause) : []),
      ["example", (cause || fault.cases > 1) && example?.id],
      ["with", example && !cause && chips(example.settings)],
      ...(finding ? findingFacts(finding) : [["found", example?.message]])),
    command(cause?.replay ?? finding?.replay));
}

function drawFaults() {
  const cards = h("div.cards");
  const more = unfolding(cards, data.faults, CARDS, card, "fault");
  const rest = data.rows.filter((row) => row.outcome.failed && row.fault == null).length;
  const others = rest > 0 && h("button.link", { "data-query": "is:failing" }, `and ${counted(rest, "more failure")} among the cases`);
  show("faults", data.faults.length > 0 && [heading(counted(data.faults.length, "fault"), others), cards, more]);
}
