// Forms built from JSON Schema. An input is {element, read}. `read()` gives its value, or undefined if it is left empty.

const MAX_FORM_DEPTH = 4;
const INPUT_TYPES = { date: "date", "date-time": "datetime-local", time: "time" };
let radioGroups = 0;

/** The schema with its reference followed, and with `nullable` in place of an alternative that is null. */
function resolved(schema, root = schema) {
  if (schema?.$ref) {
    const { $ref, ...own } = schema;
    return { ...root.$defs?.[$ref.split("/").at(-1)], ...own };
  }
  const others = schema?.anyOf?.filter((each) => each.type !== "null");
  if (others?.length !== 1) return { ...schema };
  const { anyOf, ...own } = schema;
  return { ...resolved(others[0], root), ...own, nullable: anyOf.length > 1 };
}

/** The values that a schema allows, as [label, value] pairs, or null if it does not list them. */
function choicesOf(schema) {
  if (schema.type === "boolean")
    return [
      ["Yes", true],
      ["No", false],
    ];
  const values = "const" in schema ? [schema.const] : schema.enum;
  return values?.map((value) => [typeof value === "string" ? value : JSON.stringify(value), value]) ?? null;
}

function parsed(text, complaint) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${complaint} ${error.message}`);
  }
}

function textBox(label, text = "") {
  const box = h("textarea", { "aria-label": label, spellcheck: false });
  box.value = text;
  box.rows = Math.min(12, text.split("\n").length);
  return box;
}

function jsonInput(label, value) {
  const box = textBox(label, value === undefined ? "" : JSON.stringify(value, null, 2));
  box.placeholder = "JSON, such as true, 3 or [1, 2]";
  const read = () => (box.value.trim() ? parsed(box.value, `${label} is not valid JSON.`) : undefined);
  return { element: box, read };
}

function textInput(label, value, schema = {}) {
  const type = INPUT_TYPES[schema.format];
  // A date picker would drop the time zone of a value that is already there.
  const box = type && value == null ? h("input", { type, "aria-label": label }) : textBox(label, String(value ?? ""));
  return { element: box, read: () => (box.value === "" && value !== "" ? undefined : box.value) };
}

function numberInput(label, value, schema) {
  const box = h("input", { type: "number", step: schema.type === "integer" ? 1 : "any", "aria-label": label });
  box.value = value == null ? "" : JSON.stringify(value);
  function read() {
    if (box.validity.badInput) throw new Error(`${label} is not a number.`);
    if (box.value === "") return undefined;
    return /^-?[1-9]\d*$/.test(box.value) ? parse(box.value) : Number(box.value);
  }
  return { element: box, read };
}

/** `type` is "radio" for one of the choices, or "checkbox" for any number of them. */
function choiceInput(label, chosen, choices, type) {
  const name = `choice-${++radioGroups}`;
  const boxes = choices.map(([, value]) =>
    Object.assign(h("input", { type, name }), { checked: chosen.includes(value) }),
  );
  const labels = choices.map(([text], at) => h("label.line", boxes[at], text));
  function read() {
    const values = choices.filter((_, at) => boxes[at].checked).map(([, value]) => value);
    return type === "radio" ? values[0] : values;
  }
  return { element: h("div.line.wrap.choices", { role: "group", "aria-label": label }, labels), read };
}

function fieldView({ name, own, isRequired, input }) {
  const description = own.description && h("small.muted.text", own.description);
  return h(
    "div.field",
    h("div", h("b", name), !isRequired && h("small.muted", " optional")),
    description,
    input.element,
  );
}

/** A field that the reader has not changed keeps its value exactly, and an optional one that had none stays left out. */
function objectInput(value = {}, schema, root, depth) {
  const fields = Object.entries(schema.properties).map(([name, declared]) => {
    const own = resolved(declared, root);
    const input = inputFor(name, (name in value ? value[name] : own.default) ?? undefined, own, root, depth + 1);
    return { name, own, input, isRequired: schema.required?.includes(name), atFirst: JSON.stringify(input.read()) };
  });
  function read() {
    const given = { ...value };
    for (const { name, own, input, isRequired, atFirst } of fields) {
      const now = input.read();
      if (JSON.stringify(now) === atFirst && (name in value || !isRequired)) continue;
      if (now !== undefined) given[name] = now;
      else if (own.nullable) given[name] = null;
      else delete given[name];
    }
    return given;
  }
  return { element: h("div.stack.fields", fields.map(fieldView)), read };
}

/** The input for a value of `declared`, which starts at `value`. What has no form of its own is typed as JSON. */
function inputFor(label, value, declared, root = declared, depth = 0) {
  const schema = resolved(declared, root);
  const choices = choicesOf(schema);
  if (choices) return choiceInput(label, [value], choices, "radio");
  if (schema.type === "string") return textInput(label, value, schema);
  if (schema.type === "integer" || schema.type === "number") return numberInput(label, value, schema);
  const fitsFields = value === undefined || value?.constructor === Object;
  if (schema.properties && fitsFields && depth < MAX_FORM_DEPTH) return objectInput(value, schema, root, depth);
  const items = schema.type === "array" && resolved(schema.items, root);
  if (items?.enum && Array.isArray(value ?? [])) return choiceInput(label, value ?? [], choicesOf(items), "checkbox");
  return jsonInput(label, value);
}

/** A call's arguments as fields and as JSON, which follow each other. The JSON is what is sent. */
function argumentsInput(given, schema) {
  const box = textBox("The arguments, as JSON", JSON.stringify(given, null, 2));
  const read = () => parsed(box.value, "The arguments are not valid JSON.");
  const fields = h("div");
  function showFields() {
    const input = inputFor("Arguments", read(), schema);
    fields.oninput = whenValid(() => (box.value = JSON.stringify(input.read(), null, 2)));
    fill(fields, input.element);
  }
  if (schema?.properties) {
    box.oninput = whenValid(showFields);
    showFields();
  }
  return { element: h("div.stack", fields, h("small.muted", "What will be approved"), box), read };
}

/** Half-typed text is not a mistake yet. It is reported if it is sent. */
const whenValid = (work) => () => {
  try {
    work();
  } catch {}
};
