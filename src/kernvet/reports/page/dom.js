// Builds elements. A string only ever becomes a text node or a plain attribute, so a candidate's words stay text.

const COLOURS = /\x1b\[[0-9;]*[mK]/g;
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\p{Surrogate}]/gu;
const DRAWN = new Set(["svg", "rect", "line", "circle"]);

const $ = (id) => document.getElementById(id);

function visible(text) {
  const spell = (code) => (code < 256 ? "\\x" : "\\u") + code.toString(16).padStart(2, "0");
  const plain = String(text).replace(COLOURS, "").replaceAll("\r\n", "\n");
  return plain.replace(UNSEEN, (mark) => spell(mark.charCodeAt(0)));
}

// h("td.number", {title}, ...children). Children that are null, undefined, false or "" are left out.
function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const node = DRAWN.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key === "style") Object.entries(value).forEach(([property, to]) => node.style.setProperty(property, to));
    else if (key.startsWith("on")) node[key] = value;
    else if (value != null) node.setAttribute(key, key === "title" ? visible(value) : value);
  }
  return fill(node, ...rest);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child instanceof Node ? child : visible(child));
  }
  return node;
}

// A section with nothing to say is hidden.
function show(id, ...children) {
  $(id).hidden = !fill($(id), children).hasChildNodes();
}

const heading = (title, ...rest) => h("div.heading", h("h2", title), rest);
const breakable = (path) => path.split(/(?<=\/)/).map((part) => [part, h("wbr")]);
const percent = (share) => `${(100 * share).toFixed(2)}%`;
const clamp = (share) => Math.max(0, Math.min(1, share));
const whole = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 2 }).format;
const brief = (count) => (count < 1000 ? String(count) : compact(count));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

// JSON has no NaN or infinity, so a record spells them.
const number = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : value);

function figure(value, digits = 2) {
  const size = Math.abs((value = number(value)));
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "inf");
  const rounded = Number(value.toPrecision(digits));
  if (Math.abs(rounded) === 1 && size !== 1 && digits < 9) return figure(value, digits + 1); // 1 is the limit
  return size && (size < 1e-3 || size >= 1e5) ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

function duration(seconds) {
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e-3, "ms"] : [1e-6, "µs"];
  return `${Number((seconds / scale).toPrecision(3))} ${unit}`;
}

// A list that shows `step` items at first, and as many more on each click.
function unfolding(node, items, step, draw, noun) {
  const more = h("button.more", { onclick: grow });
  let shown = 0;
  function grow() {
    node.append(...items.slice(shown, shown + step).map((item, at) => draw(item, shown + at)));
    shown += step;
    more.hidden = shown >= items.length;
    fill(more, `Show more: ${counted(items.length - shown, noun)} left`);
  }
  grow();
  return more;
}
