// Pauses and their answers.

const PAUSE_TITLES = {
  approval: "Approval needed",
  question: "Question",
  in_doubt: "In doubt: it started and left no result",
  breakpoint: "Breakpoint",
  signal: "Waits for a signal",
  timer: "Sleeps",
};

function deadlineView({ kind, deadline }) {
  if (!deadline) return null;
  return h("p.muted", `${kind === "timer" || kind === "signal" ? "Until" : "Answer by"} ${clock(deadline)}`);
}

function detailsView({ kind, details }) {
  if (kind !== "approval" || !Array.isArray(details.approved_by))
    return !isBlank(details) && pairs(Object.entries(details));
  const { role, quorum, approved_by: approvers, missing } = details;
  const sofar = approvers.length > 0 && `Approved by ${approvers.join(", ")}`;
  return h(
    "p.quorum.text",
    facts(sofar, `${missing} of ${count(quorum, "approval")} missing`, role && `takes the role ${role}`),
  );
}

function titleOfPause({ kind, details }) {
  return kind === "in_doubt" && details.source ? `This has already run in ${details.source}` : PAUSE_TITLES[kind];
}

function pauseParts(pause) {
  return [
    h("div.line", h("span.who.grow", titleOfPause(pause)), h("small.muted.cut", placeOf(pause.where, pause.node))),
    pause.kind !== "timer" && subjectView(pause.value),
    detailsView(pause),
    deadlineView(pause),
  ];
}

const pauseView = (pause) => h("div.card.pause.tone-paused", pauseParts(pause));

/** One word for what an answer decided. */
function decisionOf({ pause, answer }) {
  if (pause.kind === "timer") return "woke";
  if (pause.kind === "signal") return "signal";
  if (pause.kind === "breakpoint") return "continued";
  if (pause.kind === "approval" && typeof answer === "boolean") return answer ? "approve" : "reject";
  return pause.kind !== "question" && typeof answer?.decision === "string" ? answer.decision : "answered";
}

/** Nobody sends a timer its answer, and a signal has no author. */
const authorOf = ({ pause, by }) => by && pause.kind !== "timer" && by !== pause.kind && `by ${by}`;

/** What an answer holds beyond its decision. */
function answerDetails(answered) {
  const { pause, answer } = answered;
  const decision = decisionOf(answered);
  if (decision === "answered" || decision === "signal")
    return pairs([[decision === "signal" ? "value" : "answer", answer]]);
  if (isAtom(answer)) return null;
  const edited = decision === "edit" && { ...pause.value, arguments: answer.arguments };
  if (isCall(edited)) return [h("p.muted", "changed to"), callView(edited)];
  const given = Object.entries(answer).filter(
    ([key, value]) => !["decision", "by"].includes(key) && !["", null, false].includes(value),
  );
  return given.length > 0 && pairs(given);
}

function decisionHead(answered, when) {
  return h(
    "div.line.wrap",
    pill(decisionOf(answered)),
    authorOf(answered) && h("b", authorOf(answered)),
    h("small.muted", when),
  );
}

const decisionLine = (answered) => [decisionHead(answered, clock(answered.at)), answerDetails(answered)];

function answerView(answered) {
  const { pause, at } = answered;
  return h(
    `div.card.answer.${tone(decisionOf(answered))}`,
    decisionHead(answered, `after ${duration(at - pause.created)}`),
    pause.kind !== "timer" && subjectView(pause.value),
    answerDetails(answered),
  );
}
