// All that is known of the chosen step.

const section = (title, parts) => parts?.length > 0 && [h("h3", title), parts];

function routesView(step) {
  const routes = Object.entries(step.routes ?? {});
  const labels = routes.flatMap(([node, chosen]) =>
    chosen.map((label) => pill(routes.length > 1 ? `${node}: ${nodeName(label)}` : nodeName(label), "next")),
  );
  if (!labels.length && !["step", "turn", "enter"].includes(step.kind)) return null;
  const onward = step.next?.join(", ") ?? "END";
  return h("div.line.wrap.routes", labels.length > 0 && [h("span.muted", "Route"), labels], h("span.muted", "Next"), h("span.text", onward));
}

function changesView(step, calls) {
  const [messages, open, rest] = [[], [], []];
  for (const [name, value] of Object.entries(step.changes ?? {})) {
    const judged = openCallsOf(value);
    if (areMessages(value)) messages.push(...value.map((each) => (isMessage(each) ? messageView(each, calls) : tree(each))));
    else if (judged.length) open.push(...judged.map(openCallView));
    else rest.push([name, value]);
  }
  // A result shows its call already.
  const repeated = messagesOf(step).some((message) => message.role === "tool");
  return [
    section("Messages", messages),
    repeated && open.length ? h("details.stack", h("summary", "Verdicts and outcomes"), open) : section("Calls", open),
    section("State changes", rest.length ? [pairs(rest)] : []),
  ];
}

function standingView({ error, pauses, output, status, next, metadata }) {
  return [
    section("Error", error ? [errorView(error)] : []),
    section("Waiting for", pauses.map((pause) => pauseView(pause))),
    section("Next", !pauses.length && next.length ? [h("p.text", next.join(", "))] : []),
    section("Output", status === "completed" && output !== null ? [h("div.card", typeof output === "string" ? h("p.text", output) : tree(output))] : []),
    section("Metadata", isBlank(metadata) ? [] : [tree(metadata)]),
  ];
}

function stepView(step, calls) {
  const facts = [
    step.id !== undefined && `Checkpoint ${step.id}`,
    clock(step.at),
    step.kind === "step" && duration(step.seconds),
    step.tokens && count(step.tokens, "token"),
  ];
  const head = h("div", h("p.title", titleOf(step)), h("p.muted", facts.filter(Boolean).join(" · ")));
  if (step.kind === "standing") return [head, standingView(step.run)];
  return [
    head,
    routesView(step),
    section("Errors", step.errors?.map(errorView)),
    section("Answers", step.answers?.map(answerView)),
    changesView(step, calls),
  ];
}
