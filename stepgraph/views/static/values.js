// Values as elements. Files and tool calls are known by their shape, and anything else is a tree.

const MOST_PAIRS = 1000;

const isAtom = (value) => value === null || typeof value !== "object" || JSON.isRawJSON?.(value);
const isBlank = (value) => value === null || (!isAtom(value) && !Object.keys(value).length);
const hasTexts = (value, ...keys) => keys.every((key) => typeof value?.[key] === "string");
const isCall = (value) => hasTexts(value, "name", "id") && !isAtom(value.arguments ?? null);
const isFile = (value) => hasTexts(value, "$file") && Object.keys(value).length === 2 && "image" in value;
const brief = (value) => (typeof value === "string" ? value : JSON.stringify(value)).slice(0, 160);
const said = (text) => (text && typeof text === "string" ? h("p.text", text) : null);

function pairs(entries, depth = 0, drawsFiles = true) {
  return h(
    "dl.pairs",
    entries.map(([key, value]) => [h("dt", key), h("dd", tree(value, depth + 1, drawsFiles))]),
  );
}

/** Deep or long parts are built only when they are opened. */
function tree(value, depth = 0, drawsFiles = true) {
  if (typeof value === "string") return h("div.value.text", value || '""');
  if (isAtom(value) || isBlank(value)) return h("span.value.atom", JSON.stringify(value));
  if (drawsFiles && isFile(value)) return fileView(value);
  const entries = Object.entries(value);
  if (Array.isArray(value) && value.every(isAtom) && JSON.stringify(value).length < 80) {
    return h("span.value.text", `[${value.map((item) => JSON.stringify(item)).join(", ")}]`);
  }
  if (depth < 3 && entries.length <= 20) return pairs(entries, depth, drawsFiles);
  return folded(count(entries.length, Array.isArray(value) ? "item" : "key"), () => manyPairs(entries, drawsFiles));
}

function manyPairs(entries, drawsFiles) {
  if (entries.length <= MOST_PAIRS) return pairs(entries, 1, drawsFiles);
  return Array.from({ length: Math.ceil(entries.length / MOST_PAIRS) }, (_, at) => {
    const part = entries.slice(at * MOST_PAIRS, (at + 1) * MOST_PAIRS);
    return folded(`${part[0][0]} to ${part.at(-1)[0]}`, () => pairs(part, 1, drawsFiles));
  });
}

/** Only an image that came with the page is drawn. One at an address is named, and never loaded. */
function fileView({ $file: description, image }) {
  const isInline = typeof image === "string" && image.startsWith("data:image/");
  return h("figure", isInline && h("img", { src: image, alt: description }), h("figcaption.muted.text", description));
}

/** A model writes the arguments, so none is taken for a file: that could hide its text from the approver. */
function callView(call) {
  return h("div.call", h("b", call.name), pairs(Object.entries(call.arguments), 0, false), said(call.error));
}

const subjectView = (value) => (isCall(value) ? callView(value) : tree(value));

function errorView(text, traceback) {
  return h("div.card.tone-failed", h("p.text", text), traceback && folded("Traceback", () => h("pre.text", traceback)));
}
