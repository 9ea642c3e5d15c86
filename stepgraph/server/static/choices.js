// The ways to answer each kind of pause.
//
// A choice has a `label` and an `answer`. One with an `input` opens a form first, whose button says `send`, and its
// `answer` is then a function of what the form holds.

function jsonOrText(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

function hintedText(hint) {
  const input = textInput(hint);
  input.element.placeholder = hint;
  return { element: input.element, read: () => input.read() ?? "" };
}

function rejectionInput() {
  const [reason, note] = [hintedText("The reason, which the model is told"), hintedText("A note for the record")];
  const element = h(
    "div.stack",
    reason.element,
    h("details", h("summary", "Add a note that the model never gets"), note.element),
  );
  return { element, read: () => ({ reason: reason.read(), ...(note.read() && { note: note.read() }) }) };
}

function given(value) {
  if (value === undefined) throw new Error("Fill in the answer first.");
  return value;
}

const RESPOND = {
  label: "Respond",
  send: "Send result",
  input: () => hintedText("The result, in place of running it"),
  answer: (text) => ({ decision: "respond", result: jsonOrText(text) }),
};
const REJECT = {
  label: "Reject",
  send: "Send rejection",
  input: rejectionInput,
  answer: (words) => ({ decision: "reject", ...words }),
};
const ALWAYS = { label: "Always allow", answer: { decision: "approve", remember: true } };
const APPROVE = { label: "Approve", primary: true, answer: { decision: "approve" } };
const IN_JSON = { label: "Answer in JSON", send: "Send answer", input: () => jsonInput("Your answer"), answer: given };
const TO_DOUBT = [
  { label: "Run again", answer: { decision: "run_again" } },
  RESPOND,
  { label: "Give up", answer: { decision: "give_up" } },
];

function approvalChoices(pause) {
  if (!isCall(pause.value)) return [APPROVE, REJECT, IN_JSON];
  const edit = {
    label: "Edit",
    send: "Approve edited",
    input: () => argumentsInput(pause.value.arguments, pause.parameters),
    answer: (edited) => ({ decision: "edit", arguments: edited }),
  };
  // Under a quorum, no one person may give the result or approve later calls.
  return pause.details.quorum > 1 ? [APPROVE, edit, REJECT] : [APPROVE, edit, REJECT, RESPOND, ALWAYS];
}

/** A fork asks before it repeats what its source has done, and offers the source's result. */
function doubtChoices({ details }) {
  const reuse = { label: "Use that result", primary: true, answer: { decision: "respond", result: details.result } };
  return "result" in details ? [reuse, ...TO_DOUBT] : TO_DOUBT;
}

/** The choices for an answer that goes into a field of the state, from that field's type. */
function typedChoices(pause) {
  const schema = resolved(pause.schema ?? {});
  const isApproval = pause.kind === "approval";
  if (isApproval && schema.type === "boolean")
    return [
      { label: "Approve", primary: true, answer: true },
      { label: "Reject", answer: false },
    ];
  const listed = choicesOf(schema)?.map(([label, answer]) => ({ label, answer }));
  if (listed) return schema.nullable ? [...listed, { label: "None", answer: null }] : listed;
  const takesAnything = !schema.type && !schema.anyOf && !schema.oneOf;
  const takesAnyDict = schema.type === "object" && !schema.properties;
  if (isApproval && (takesAnything || takesAnyDict)) return [APPROVE, REJECT, IN_JSON];
  const input = () => (takesAnything ? hintedText("Your answer") : inputFor("Your answer", undefined, pause.schema));
  return [{ label: "Answer", primary: true, send: "Send answer", input, answer: given }, IN_JSON];
}

function signalChoice({ schema }) {
  const input = () => inputFor("The signal's value", undefined, schema ?? {});
  return { label: "Signal", send: "Send signal", input, answer: (value) => value ?? null };
}

function choicesFor(pause) {
  if (pause.kind === "timer") return [];
  if (pause.kind === "signal") return [signalChoice(pause)];
  if (pause.kind === "in_doubt") return doubtChoices(pause);
  if (pause.kind === "breakpoint") return [{ label: "Continue", primary: true, answer: null }];
  if (pause.kind === "approval" && !pause.schema) return approvalChoices(pause);
  return typedChoices(pause);
}
