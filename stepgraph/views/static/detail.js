// All that is known of the chosen step.

const CHANGE_WORDS = { set: "set to", append: "appended", merge: "merged", delete: "removed", returned: "returned" };
const MANY_ROWS = 100;

const section = (title, parts) => parts?.length > 0 && [h("h3", title), parts];
const keyText = (key) => (/^[a-z_]\w*$/i.test(key) && typeof key === "string" ? `.${key}` : `[${JSON.stringify(key)}]`);
const statusText = (status) => status.replace("_", " ");
const spent = ({ tokens, cost }) => facts(tokens && count(tokens, "token"), cost && dollars(cost));

/** Views of the first items, and the rest folded, so that a step with thousands of them opens at once. */
function several(items = [], view) {
  const rest = items.slice(MANY_ROWS);
  const first = items.slice(0, MANY_ROWS).map((item) => view(item));
  return rest.length
    ? [...first, folded(`${rest.length.toLocaleString("en")} more`, () => rest.map((item) => view(item)))]
    : first;
}

function routesView(step) {
  const routes = Object.entries(step.routes ?? {});
  const labels = routes.flatMap(([node, chosen]) =>
    chosen.map((label) => pill(routes.length > 1 ? `${node}: ${nodeName(label)}` : nodeName(label), "next")),
  );
  if (!labels.length && !["step", "turn", "enter"].includes(step.kind)) return null;
  const onward = step.next?.map(nodeName).join(", ") ?? "END";
  return h(
    "div.line.wrap.routes",
    labels.length > 0 && [h("span.muted", "Route"), labels],
    h("span.muted", "Next"),
    h("span.text", onward),
  );
}

/** Where in the state a change lies. A splice names the stretch that it replaces, as a Python slice does. */
function pathText({ op, path: [field, ...keys], start, stop }) {
  return field + keys.map(keyText).join("") + (op === "splice" ? `[${start}:${stop}]` : "");
}

function changeWords({ op, start, stop, value }) {
  if (op !== "splice") return CHANGE_WORDS[op];
  if (start === stop) return "inserted";
  return value?.length === 0 ? "removed" : "replaced by";
}

function changeView(change, calls) {
  const head = h("div.line.wrap", h("b.path.text", pathText(change)), pill(changeWords(change), change.op));
  if (change.messages)
    return h(
      "div.change.stack",
      head,
      several(change.messages, (message) => messageView(message, calls)),
    );
  const value = "value" in change && tree(change.value);
  const isShort = value && isAtom(change.value) && brief(change.value).length < 40;
  if (isShort) head.append(value);
  return h("div.change", head, !isShort && value);
}

/** What a step or a task wrote: its messages, the calls that it judged, and its other changes. */
function writesView({ messages, calls: judged = [], diff }, { calls }) {
  const open = judged.map(openCallView);
  // A result shows its call already.
  const isRepeated = open.length > 0 && messages?.some((message) => message.role === "tool");
  return [
    section(
      "Messages",
      several(messages, (message) => messageView(message, calls)),
    ),
    isRepeated ? folded("Verdicts and outcomes", () => open) : section("Calls", open),
    section(
      "State changes",
      several(diff, (change) => changeView(change, calls)),
    ),
  ];
}

function followButton(label, { follow }) {
  return (
    follow &&
    h(
      "button",
      { onclick: () => follow(label), title: "Show only the steps and tasks with this label" },
      `Follow ${label}`,
    )
  );
}

function taskView(task, axis, context) {
  const namesNode = context.hasSeveralNodes || task.label === undefined;
  const summary = [
    h(
      "span.task-name.cut",
      { title: facts(task.node, task.label) },
      namesNode && h("b", `${nodeName(task.node)} `),
      task.label,
    ),
    pill(statusText(task.status), task.status),
    axis.bar(task),
    taskTime(task),
  ];
  const body = () => [
    h("div.line.wrap", task.label !== undefined && followButton(task.label, context), h("span.muted", spent(task))),
    "item" in task && pairs([["item", task.item]]),
    task.notes && pairs(task.notes),
    writesView(task, context),
  ];
  const view = folded(h("span.line", summary), body);
  view.classList.add("task");
  // What an unfinished step has done is in its tasks alone.
  view.open = context.opensTasks;
  return view;
}

function tasksView(step, context) {
  const all = step.tasks ?? [];
  const isPlain = step.kind === "step" && all.length === 1 && all[0].label === undefined && !all[0].notes;
  if (isPlain) return null;
  const axis = new Axis(all);
  const shown = context.keepTasks?.(all) ?? all;
  const opensTasks = shown.length <= 10 && (step.kind !== "step" || shown.length < all.length);
  const title = shown.length < all.length ? `Tasks: ${shown.length} of ${all.length}` : "Tasks";
  return section(
    title,
    several(shown, (task) =>
      taskView(task, axis, { ...context, opensTasks, hasSeveralNodes: step.nodes?.length !== 1 }),
    ),
  );
}

function errorsView(step) {
  const failures = (step.tasks ?? []).filter((task) => task.error);
  const named = (task) => `${[nodeName(task.node), task.label].filter(Boolean).join(" ")}: ${task.error}`;
  return section("Errors", [
    ...several(failures, (task) => errorView(named(task), task.traceback)),
    ...several(step.errors, (text) => errorView(text)),
  ]);
}

function standingView({ error, pauses, output, status, next, metadata, inbox, grants, traceback }) {
  return [
    section("Error", error ? [errorView(error, traceback)] : []),
    section("Waiting for", pauses.map(pauseView)),
    section("Not yet taken up", inbox.map(arrivalView)),
    section("Next", !pauses.length && next.length ? [h("p.text", next.map(nodeName).join(", "))] : []),
    section(
      "Output",
      status === "completed" && output !== null
        ? [h("div.card", typeof output === "string" ? h("p.text", output) : tree(output))]
        : [],
    ),
    section("Always allowed", isBlank(grants) ? [] : [tree(grants)]),
    section("Metadata", isBlank(metadata) ? [] : [tree(metadata)]),
  ];
}

/** Input or a signal that is stored with the thread, and that no step has used yet. */
function arrivalView({ kind, name, value, messages = [], diff = [], not_before: due }) {
  const title = { steer: "steering", queue: "queued", signal: "signal" }[kind];
  return h(
    "div.card.arrival.tone-user",
    h("div.line", pill(title, "user"), name && h("b", name), due && h("small.muted", `not before ${clock(due)}`)),
    value != null && tree(value),
    messages.map((message) => [said(message.content), message.files?.map((file) => tree(file))]),
    diff.length > 0 && pairs(diff.map((change) => [pathText(change), change.value])),
  );
}

function sourceView({ thread, checkpoint }, { linkTo }) {
  return h(
    "p.text",
    "Forked from ",
    linkTo ? h("a", { href: linkTo(thread) }, thread) : h("b", thread),
    ` at checkpoint ${checkpoint}`,
  );
}

/**
 * The part of a step's page that the filter searches.
 * `context` has `calls` by id, and may have follow(label), keepTasks(tasks) and linkTo(thread).
 */
function stepContent(step, context) {
  if (step.kind === "standing") return standingView(step.run);
  return [
    step.source && sourceView(step.source, context),
    section(
      "Migrations",
      step.migrations?.map((name) => h("p.text", name)),
    ),
    errorsView(step),
    section(
      "Refused input",
      step.refused?.map(({ reason, value }) => h("div.card.tone-failed", said(reason), tree(value))),
    ),
    section("Answers", step.answers?.map(answerView)),
    tasksView(step, context),
    writesView(step, context),
  ];
}

function stepView(step, context) {
  const about = facts(
    step.id !== undefined && `Checkpoint ${step.id}`,
    step.kind === "open" && "Not finished",
    step.at && clock(step.at),
    step.kind === "step" && duration(step.seconds),
    spent(step),
    step.steered && "took steering input",
  );
  return [
    h("div", h("p.title", titleOf(step)), h("p.muted", about)),
    step.labels &&
      h(
        "div.line.wrap",
        step.labels.map((label) => followButton(label, context)),
      ),
    routesView(step),
    stepContent(step, context),
    section(
      "Sent to the model",
      step.prompts?.filter((key) => key in context.prompts).map((key) => promptView(context.prompts[key])),
    ),
  ];
}
