// Building elements. Text only ever becomes a text node, so nothing from a run can be markup.

/** h("div.card", {onclick}, child, ...). Children may be nested lists; null, undefined and false are skipped. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  const kept = children.flat(Infinity).filter((child) => child != null && child !== false);
  element.replaceChildren(...kept.map((child) => (child instanceof Node ? child : visible(String(child)))));
  return element;
}

/**
 * A list that is drawn again and again. An element stays in the page for as long as its key is listed, since a browser
 * drops a click whose element was replaced between the press and the release.
 */
class KeyedList {
  constructor(element) {
    this.element = element;
    this.byKey = new Map();
  }

  /** Show an element for each item, in order, and return them. Only those with a new key are built. */
  show(items, keyOf, build) {
    const before = this.byKey;
    this.byKey = new Map(items.map((item) => [keyOf(item), before.get(keyOf(item)) ?? build(item)]));
    for (const [key, child] of before) {
      if (!this.byKey.has(key)) child.remove();
    }
    const children = [...this.byKey.values()];
    let next = this.element.firstElementChild;
    for (const child of children) {
      if (child === next) next = next.nextElementSibling;
      else this.element.insertBefore(child, next);
    }
    return children;
  }
}

/** Control codes and direction overrides are spelled out, or they could hide or reorder what a person approves. */
function visible(text) {
  const hidden = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(hidden, (char) => "\\u" + char.charCodeAt(0).toString(16).padStart(4, "0"));
}

/** JSON.parse, but an integer that a double cannot hold keeps its digits. */
function parse(text) {
  if (!/[:,[]\s*-?\d{16}|^\s*-?\d{16}/.test(text)) return JSON.parse(text);
  const tooLong = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (tooLong(value) ? JSON.rawJSON(context.source) : value));
}

const tone = (name) => `tone-${String(name).replace(/\W/g, "")}`;
const pill = (text, name = text) => h(`span.pill.${tone(name)}`, text);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const clock = (seconds) => new Date(seconds * 1000).toLocaleString("sv");
const SPECIAL_NODES = new Map([
  ["__start__", "START"],
  ["__end__", "END"],
  ["__undo__", "UNDO"],
]);
const nodeName = (name) => SPECIAL_NODES.get(name) ?? name;
const placeOf = (where, name) => [...(where ?? []), nodeName(name)].join(" › ");

const dollars = (cost) => `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
const facts = (...parts) => parts.filter(Boolean).join(" · ");

function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** A part that takes the focus, and then scrolls by the keys that otherwise step through the timeline. */
const scroller = (name, ...children) => h(`div.scroll.own-keys.${name}`, { tabindex: 0 }, children);

/** A closed part whose content is built only when it is opened. */
function folded(summary, build) {
  const details = h("details", h("summary", summary));
  details.build = build;
  details.addEventListener("toggle", () => details.append(h("div.stack", build())), { once: true });
  return details;
}

/** The text that these unattached parts show, with what is folded in them and without their headings. */
function textIn(...parts) {
  const texts = [];
  function read(node) {
    if (node.nodeType === Node.TEXT_NODE) texts.push(node.data);
    else if (node.tagName !== "H3") node.childNodes.forEach(read);
    if (node.build) read(h("div", node.build()));
  }
  read(h("div", parts));
  return texts.join(" ");
}

function pane(name, title, controls, ...body) {
  const header = h("header.line", h("h2.grow.cut", title), controls);
  return h(`section.pane.${name}`, { "aria-label": title }, header, body);
}

function themeButton() {
  const root = document.documentElement;
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  const onclick = () => (root.dataset.theme = (root.dataset.theme ?? system()) === "dark" ? "light" : "dark");
  return h("button", { onclick, title: "Light or dark", "aria-label": "Light or dark" }, "◐");
}

const pageData = () => parse(document.getElementById("data").textContent);
