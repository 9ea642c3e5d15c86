// The list of steps. Only the rows in sight exist as elements, so a thread's length does not matter.

const ROW = 30;
const KIND_TITLES = { turn: "Input", enter: "Enter", update: "Update", cancel: "Cancelled", fork: "Forked", migrate: "Migrated" };

/** A step of the kind "standing" is not a checkpoint. It ends the list, and says how the thread stands. */
function titleOf(step) {
  if (step.kind === "standing") return step.run.status[0].toUpperCase() + step.run.status.slice(1);
  return placeOf(step.where, step.nodes?.join(", ") ?? KIND_TITLES[step.kind]);
}

function toneOf(step) {
  if (step.kind === "standing") return step.run.status;
  const failed = step.failed || step.errors || messagesOf(step).some((message) => message.is_error);
  return failed ? "failed" : (step.kinds?.[0] ?? step.kind);
}

const brief = (value) => (typeof value === "string" ? value : JSON.stringify(value)).slice(0, 160);

/** The one thing most worth knowing about a step. */
function gistOf(step) {
  if (step.kind === "standing") {
    const { error, pauses, output } = step.run;
    return brief(error ?? (pauses.map((pause) => pause.value?.name ?? pause.node).join(", ") || (output ?? "")));
  }
  const answered = step.answers?.[0];
  if (answered) return `${answered.answer?.decision ?? "answered"}${answered.by ? ` by ${answered.by}` : ""}`;
  const message = messagesOf(step).at(-1);
  if (message) return brief(callsOf(message).map((call) => `${call.name}()`).join(", ") || message.content);
  const labels = new Set(Object.values(step.routes ?? {}).flat());
  if (labels.size) return `→ ${[...labels].map(nodeName).join(", ")}`;
  const changes = Object.entries(step.changes ?? {});
  const verdicts = changes.flatMap(([, value]) => openCallsOf(value)).filter((each) => each.verdicts.length);
  if (verdicts.length) return verdicts.map((each) => `${each.verdicts.at(-1).decision} ${each.call.name}`).join(", ");
  return changes.map(([name, value]) => `${name}: ${brief(value)}`).join(", ");
}

class Timeline {
  constructor(onChoose) {
    this.onChoose = onChoose;
    this.rows = h("div.rows");
    this.list = h("div.scroll", { role: "listbox", tabindex: 0, "aria-label": "Steps", onscroll: () => this.draw() }, this.rows);
    this.search = h("input", { type: "search", placeholder: "Filter  /", "aria-label": "Filter the steps" });
    this.search.oninput = () => this.show(this.all);
    this.element = pane("timeline", "Timeline", this.search, this.list);
    this.texts = new WeakMap();
    this.all = this.shown = [];
    new ResizeObserver(() => this.draw()).observe(this.list);
  }

  textOf(step) {
    if (!this.texts.has(step)) {
      const said = [step.changes, step.answers, step.errors, step.routes].map((part) => JSON.stringify(part));
      this.texts.set(step, [titleOf(step), ...said].join(" ").toLowerCase());
    }
    return this.texts.get(step);
  }

  show(steps) {
    const wanted = this.search.value.trim().toLowerCase();
    this.all = steps;
    this.shown = wanted ? steps.filter((step) => this.textOf(step).includes(wanted)) : steps;
    this.rows.style.height = `${this.shown.length * ROW}px`;
    this.draw();
  }

  draw() {
    const first = Math.max(0, Math.floor(this.list.scrollTop / ROW) - 10);
    const inSight = this.shown.slice(first, first + Math.ceil(this.list.clientHeight / ROW) + 20);
    fill(this.rows, inSight.map((step, at) => this.row(step, first + at)));
  }

  row(step, index) {
    const row = h(
      `div.row.line.${step.kind}`,
      { role: "option", "aria-selected": step === this.chosen, onclick: () => this.onChoose(step) },
      h("span.number", step.id),
      h(`span.dot.${tone(toneOf(step))}`),
      h("b.cut", titleOf(step)),
      h("span.grow.cut.muted", gistOf(step)),
      step.kind === "step" && h("span.time", duration(step.seconds)),
    );
    row.style.top = `${index * ROW}px`;
    return row;
  }

  select(step) {
    this.chosen = step;
    const top = this.shown.indexOf(step) * ROW;
    if (top >= 0) this.list.scrollTop = Math.min(top, Math.max(this.list.scrollTop, top + ROW - this.list.clientHeight));
    this.draw();
  }

  move(by) {
    const index = Math.max(0, Math.min(this.shown.length - 1, this.shown.indexOf(this.chosen) + by));
    if (this.shown[index]) this.onChoose(this.shown[index]);
  }
}
