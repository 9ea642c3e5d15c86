// Values as elements. Messages and tool calls are known by their shape; anything else is a tree.

const isAtom = (value) => value === null || typeof value !== "object" || JSON.isRawJSON?.(value);
const hasTexts = (value, ...keys) => keys.every((key) => typeof value?.[key] === "string");
const isCall = (value) => hasTexts(value, "name", "id") && !isAtom(value.arguments ?? null);
const isOpenCall = (value) =>
  isCall(value?.call) && Array.isArray(value.verdicts) && value.verdicts.every((each) => hasTexts(each, "gate", "decision"));
const isMessage = (value) =>
  ["system", "user", "assistant", "tool"].includes(value?.role) && typeof value.content === "string";
const areMessages = (value) => Array.isArray(value) && isMessage(value[0]);
const callsOf = (message) => (Array.isArray(message.tool_calls) ? message.tool_calls.filter(isCall) : []);
const openCallsOf = (value) => (isAtom(value) ? [] : Object.values(value).filter(isOpenCall));
const messagesOf = (step) => Object.values(step.changes ?? {}).filter(areMessages).flat().filter(isMessage);
const isBlank = (value) => value === null || (!isAtom(value) && !Object.keys(value).length);

function pairs(entries, depth = 0) {
  return h("dl.pairs", entries.map(([key, value]) => [h("dt", key), h("dd", tree(value, depth + 1))]));
}

/** Deep or long parts are built only when they are opened. */
function tree(value, depth = 0) {
  if (typeof value === "string") return h("div.value.text", value || '""');
  if (isAtom(value) || isBlank(value)) return h("span.value.atom", JSON.stringify(value));
  const entries = Object.entries(value);
  if (Array.isArray(value) && value.every(isAtom) && JSON.stringify(value).length < 80) {
    return h("span.value.text", `[${value.map((item) => JSON.stringify(item)).join(", ")}]`);
  }
  if (depth < 3 && entries.length <= 20) return pairs(entries, depth);
  const details = h("details", h("summary", count(entries.length, Array.isArray(value) ? "item" : "key")));
  details.addEventListener("toggle", () => details.append(pairs(entries, 1)), { once: true });
  return details;
}

const said = (text) => (text && typeof text === "string" ? h("p.text", text) : null);

function callView(call) {
  return h("div.call", h("b", call.name), pairs(Object.entries(call.arguments)), said(call.error));
}

/** `calls` maps ids to calls, so that a result can show the arguments that it came from. */
function messageView(message, calls) {
  const call = message.role === "tool" && calls?.get(message.call_id);
  const who = [message.role, message.name, message.is_error && "error"].filter(Boolean).join(" · ");
  const { input_tokens: read, output_tokens: written } = message.usage ?? {};
  return h(
    `div.card.${tone(message.is_error ? "failed" : message.role)}`,
    h("div.line", h("span.who.grow.cut", who), read + written > 0 && h("small.muted", `${read} in · ${written} out`)),
    call && callView(call),
    said(message.reasoning) && h("details.muted", h("summary", "Reasoning"), said(message.reasoning)),
    said(message.content),
    message.images?.length > 0 && h("details", h("summary", count(message.images.length, "image")), tree(message.images)),
    callsOf(message).map(callView),
  );
}

function openCallView({ call, verdicts, outcome, failure }) {
  const verdictView = ({ gate, decision, by, text }) =>
    h("div.line.wrap", pill(decision), h("span.text", gate, by ? ` · ${by}` : null, text ? `: ${text}` : null));
  return h(
    `div.card.${tone(failure ? "failed" : "tools")}`,
    callView(call),
    verdicts.map(verdictView),
    outcome && h("p.muted", `Outcome: ${outcome}`),
    said(failure?.text),
  );
}

const subjectView = (value) => (isCall(value) ? callView(value) : tree(value));

const PAUSE_TITLES = {
  approval: "Approval needed",
  question: "Question",
  in_doubt: "In doubt: it started and left no result",
  breakpoint: "Breakpoint",
};

function pauseView(pause, ...more) {
  return h(
    "div.card.pause.tone-paused",
    h("div.line", h("span.who.grow", PAUSE_TITLES[pause.kind]), h("small.muted.cut", placeOf(pause.where, pause.node))),
    subjectView(pause.value),
    pause.deadline && h("p.muted", `Answer by ${clock(pause.deadline)}`),
    more,
  );
}

function answerView({ pause, answer, by, at }) {
  const decided = pause.kind !== "question" && answer?.decision;
  const given = decided ? Object.entries(answer).filter(([key, value]) => !["decision", "by"].includes(key) && value !== "") : [];
  const edited = decided === "edit" && isCall(pause.value) && { ...pause.value, arguments: answer.arguments };
  const rest = decided ? given.length > 0 && pairs(given) : pause.kind !== "breakpoint" && pairs([["answer", answer]]);
  return h(
    `div.card.answer.${tone(decided || "user")}`,
    h("div.line.wrap", pill(decided || "answered"), by && h("b", `by ${by}`), h("small.muted", `after ${duration(at - pause.created)}`)),
    subjectView(pause.value),
    isCall(edited) ? [h("p.muted", "changed to"), callView(edited)] : rest,
  );
}

const errorView = (text) => h("div.card.tone-failed", h("p.text", text));
