// A step in a few words, as its row in the timeline gives it.
//
// Two kinds of step are not checkpoints. An "open" one has begun and not finished, and "standing" ends the list and
// says how the thread stands.

const KIND_TITLES = {
  turn: "Input",
  enter: "Enter",
  update: "Update",
  cancel: "Cancelled",
  fork: "Forked",
  migrate: "Migrated",
  undo: "Undo",
};

const failedTasks = (step) => (step.tasks ?? []).filter((task) => task.status === "failed");
const failedResults = (step) => (step.messages ?? []).filter((message) => message.is_error);

function titleOf(step) {
  if (step.kind === "standing") return step.run.status[0].toUpperCase() + step.run.status.slice(1);
  return placeOf(step.where, step.nodes?.join(", ") ?? KIND_TITLES[step.kind]);
}

function toneOf(step) {
  if (step.kind === "standing") return step.run.status;
  if (step.failed || step.errors || failedTasks(step).length || failedResults(step).length) return "failed";
  return step.kind === "open" ? "paused" : (step.kinds?.[0] ?? step.kind);
}

function standingGist({ run }) {
  if (!run) return null;
  const waiting = run.pauses.map((pause) =>
    pause.kind === "signal" ? pause.value : (pause.value?.name ?? pause.node),
  );
  return brief(run.error ?? (waiting.join(", ") || (run.output ?? "")));
}

function originGist({ source, migrations }) {
  return source ? `from ${source.thread} at ${source.checkpoint}` : migrations?.join(", ");
}

function failureGist(step) {
  const tasks = failedTasks(step).map((task) => `${task.label ?? task.node} failed: ${task.error}`);
  const results = failedResults(step).map((message) => `${message.name} failed: ${message.content}`);
  return brief((results.length ? results : tasks).join("; "));
}

function answersGist({ answers = [] }) {
  const gist = (each) => [
    decisionOf(each),
    authorOf(each),
    each.pause.kind === "signal" && each.pause.value,
    answers.length > 1 && isCall(each.pause.value) && `(${each.pause.value.name})`,
  ];
  return answers.map((each) => gist(each).filter(Boolean).join(" ")).join(", ");
}

/** How many tasks are in each status, for a step that has not finished. */
function progressGist(step) {
  if (step.kind !== "open") return null;
  const byStatus = Map.groupBy(step.tasks ?? [], (task) => task.status);
  return [...byStatus].map(([status, tasks]) => `${tasks.length} ${statusText(status)}`).join(", ");
}

function undoGist({ nodes, tasks }) {
  return nodes?.[0] === "__undo__" && `undid ${tasks[0].label}`;
}

function messagesGist({ messages = [] }) {
  const results = messages.filter((message) => message.role === "tool");
  if (results.length > 1)
    return `${count(results.length, "result")}: ${results.map((message) => message.name).join(", ")}`;
  const last = messages.at(-1);
  return (
    last &&
    brief(
      callsOf(last)
        .map((call) => `${call.name}()`)
        .join(", ") || last.content,
    )
  );
}

/** A gate's row gives its own verdicts. Its route says only where the run went next, whatever it decided. */
function verdictsGist(step) {
  if (!step.kinds?.every((kind) => kind === "gate" || kind === "approval")) return null;
  const own = (step.calls ?? []).flatMap(({ call, verdicts = [] }) => {
    const verdict = verdicts.findLast((each) => step.nodes.includes(each.gate));
    return verdict ? [`${verdict.decision} ${call.name}`] : [];
  });
  return own.join(", ") || "no call to judge";
}

function routesGist(step) {
  const labels = new Set(Object.values(step.routes ?? {}).flat());
  return labels.size > 0 && `→ ${[...labels].map(nodeName).join(", ")}`;
}

function diffGist({ diff = [] }) {
  const gist = (change) =>
    [
      pathText(change),
      changeWords(change),
      change.messages ? count(change.messages.length, "message") : brief(change.value ?? ""),
    ].join(" ");
  return diff.slice(0, 5).map(gist).join(", ");
}

/** What went wrong and who decided always show. Otherwise it is the one thing most worth knowing. */
function gistOf(step) {
  const urgent = facts(progressGist(step), failureGist(step), answersGist(step));
  if (urgent) return urgent;
  if (step.steered) return facts("steered", messagesGist(step));
  for (const gist of [standingGist, originGist, undoGist, messagesGist, verdictsGist, routesGist, diffGist]) {
    const text = gist(step);
    if (text) return text;
  }
  return "";
}
