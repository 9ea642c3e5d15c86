// What a model was told besides the conversation. Each distinct prompt comes once, with the first step that used it.

function toolView({ name, description, parameters }) {
  return h(
    "div.call",
    h("b", name),
    said(description),
    folded("Parameters", () => tree(parameters)),
  );
}

function promptView({ system, tools, options }) {
  return folded(facts(system ? "System prompt" : "No system prompt", count(tools.length, "tool")), () => [
    system && h("div.card.tone-system", h("span.who", "system"), said(system)),
    tools.map(toolView),
    !isBlank(options) && tree(options),
  ]);
}
