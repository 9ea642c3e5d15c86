// Messages, and the calls that gates have judged.

const callsOf = (message) => (message.tool_calls ?? []).filter(isCall);
const callLabel = (call) => `${call.name}(${brief(Object.values(call.arguments).map(brief).join(", ")).slice(0, 60)})`;
const isCutShort = (message) => ["cancelled", "length"].includes(message.finish_reason);

function usageView(usage) {
  if (!(usage?.input_tokens + usage?.output_tokens > 0)) return null;
  const cached = usage.cached_tokens > 0 && `${usage.cached_tokens} cached`;
  return h("small.muted", facts(`${usage.input_tokens} in`, cached, `${usage.output_tokens} out`));
}

/** `calls` maps ids to calls, so that a result can show the arguments that it came from. */
function messageView(message, calls) {
  const call = message.role === "tool" && calls?.get(message.call_id);
  const who = facts(message.role, message.name, message.is_error && "error");
  return h(
    `div.card.${tone(message.is_error ? "failed" : message.role)}`,
    h(
      "div.line",
      h("span.who.grow.cut", who),
      isCutShort(message) && pill(message.finish_reason),
      usageView(message.usage),
    ),
    call && callView(call),
    message.reasoning && folded("Reasoning", () => said(message.reasoning)),
    said(message.content),
    message.files?.map((file) => tree(file)),
    callsOf(message).map(callView),
  );
}

function verdictView({ gate, decision, by, text }) {
  return h("div.line.wrap", pill(decision), h("span.text", facts(gate, by), text ? `: ${text}` : null));
}

function openCallView({ call, verdicts, outcome, failure }) {
  return h(
    `div.card.${tone(failure ? "failed" : "tools")}`,
    callView(call),
    verdicts?.map(verdictView),
    outcome && h("p.muted", `Outcome: ${outcome}`),
    said(failure?.text),
  );
}
