// Holds the filter and the order, keeps them in the address, and draws what they select.

const view = { query: "", sort: "verdict" };

function draw() {
  const rows = select(sorted(view.sort), view.query);
  const terms = termsOf(view.query);
  drawCases(rows, view.sort);
  for (const chart of [drawCoverage, drawErrors, drawProbes, drawSpeed, drawPlaces]) chart(rows);
  fill($("count"), terms.length > 0 && `${whole(rows.length)} of `, counted(data.rows.length, "case"), " ↓");
  $("clear").hidden = !terms.length;
  for (const button of document.querySelectorAll("button[data-term]")) {
    button.setAttribute("aria-pressed", terms.includes(button.dataset.term));
  }
}

function change(to) {
  Object.assign(view, to);
  if ($("query").value !== view.query) $("query").value = view.query;
  draw();
  try {
    history.replaceState(null, "", `#${new URLSearchParams(view)}`);
  } catch {
    // A sandboxed frame has no address to keep it in.
  }
}

function fromAddress() {
  const kept = new URLSearchParams(location.hash.slice(1));
  Object.assign(view, { query: kept.get("query") ?? "", sort: kept.get("sort") ?? "verdict" });
  $("query").value = view.query;
  draw();
}

function clicked({ target }) {
  const control = target.closest("[data-term], [data-query], [data-sort]");
  const { term, query, sort } = control?.dataset ?? {};
  if (term) change({ query: toggled(view.query, termsOf(term)) });
  if (query) change({ query });
  if (sort) change({ sort });
  if (sort) document.querySelector("th[aria-sort] button")?.focus({ preventScroll: true });
  if (query || control?.closest("header")) $("cases").scrollIntoView();
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
}

function listen() {
  document.addEventListener("click", clicked);
  window.addEventListener("hashchange", fromAddress);
  $("query").oninput = () => change({ query: $("query").value });
  $("clear").onclick = () => change({ query: "" });
  $("count").onclick = () => $("cases").scrollIntoView();
  $("theme").onclick = switchTheme;
}

try {
  await load();
  drawFaults();
  fromAddress();
  listen();
  $("waiting").remove();
  $("explore").hidden = $("theme").hidden = false;
} catch (error) {
  fill($("state"), `The cases cannot be shown: ${error}. This is the summary.`);
  throw error;
}
