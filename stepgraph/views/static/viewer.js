// One thread in three panes, which the report and the inspector both show.

const KEY_MOVES = { ArrowDown: 1, ArrowRight: 1, j: 1, ArrowUp: -1, ArrowLeft: -1, k: -1, PageDown: 20, PageUp: -20, End: Infinity, Home: -Infinity };

class Viewer {
  /** `actionsFor(step)` gives the controls to show above a step. */
  constructor(actionsFor = () => null) {
    this.actionsFor = actionsFor;
    this.graph = new GraphPane((key) => this.chooseVisit(key));
    this.timeline = new Timeline((step) => this.choose(step));
    this.detail = h("div.scroll");
    this.actions = h("span.line");
    this.heading = h("div.line.grow.heading");
    const stepper = (label, text, by) => h("button", { onclick: () => this.timeline.move(by), "aria-label": label, title: label }, text);
    const controls = [this.actions, stepper("Previous step", "↑", -1), stepper("Next step", "↓", 1)];
    this.panes = [this.graph.element, this.timeline.element, pane("detail", "Step", controls, this.detail)];
    document.addEventListener("keydown", (event) => this.onKey(event));
    this.clear();
  }

  clear() {
    this.steps = [];
    this.calls = new Map();
    this.totals = { steps: 0, seconds: 0, tokens: 0 };
    this.run = this.chosen = null;
    this.graph.clear();
    this.timeline.show([]);
    fill(this.heading);
    fill(this.actions);
    fill(this.detail, h("p.empty", "Choose a step to see what it did."));
  }

  /** Take in more steps, and how the thread stands after them. The choice follows, if it was on the last row. */
  update(steps, run) {
    const following = !this.chosen || this.chosen === this.timeline.all.at(-1);
    for (const step of steps) this.take(step);
    this.graph.walk(steps);
    this.run = run;
    const standing = run.status === "running" ? [] : [{ kind: "standing", at: run.updated, run }];
    this.timeline.show([...this.steps, ...standing]);
    this.showHeading();
    this.choose(following ? this.timeline.all.at(-1) : this.chosen);
  }

  take(step) {
    this.steps.push(step);
    this.totals.steps += step.kind === "step";
    this.totals.tokens += step.tokens;
    // A child graph's time is part of its parent's step.
    this.totals.seconds += step.where ? 0 : step.seconds;
    const judged = Object.values(step.changes ?? {}).flatMap(openCallsOf).map((each) => each.call);
    for (const call of [...messagesOf(step).flatMap(callsOf), ...judged]) this.calls.set(call.id, call);
  }

  showHeading() {
    const { steps, seconds, tokens } = this.totals;
    const facts = [count(steps, "step"), duration(seconds), tokens && count(tokens, "token")].filter(Boolean);
    fill(this.heading, h("h1.cut", this.run.thread), pill(this.run.status), h("span.muted.cut", facts.join(" · ")));
  }

  choose(step) {
    if (!step) return;
    this.light(step);
    this.timeline.select(step);
    if (step === this.chosen) return;
    this.chosen = step;
    fill(this.detail, stepView(step, this.calls)).scrollTop = 0;
    fill(this.actions, this.actionsFor(step));
  }

  light(step) {
    const stops = Object.entries(step.run?.stops ?? {});
    const stopped = (name) => stops.filter(([, each]) => each === name).map(([key]) => key);
    const ending = step.run?.status === "completed" ? this.steps.at(-1)?.passed : [];
    const own = [Object.keys(step.ran ?? {}), stops.map(([key]) => key), step.around, step.passed, ending];
    this.graph.mark("lit", own.flatMap((keys) => keys ?? []));
    this.graph.mark("failed", step.failed ?? stopped("failed"));
    for (const name of ["paused", "next"]) this.graph.mark(name, stopped(name));
    this.graph.reveal();
  }

  /** Go to a node's next visit, or round to its first. */
  chooseVisit(key) {
    const visits = this.steps.filter((step) => key in (step.ran ?? {}) || step.around?.includes(key));
    this.choose(visits.find((step) => step.id > this.chosen?.id) ?? visits[0]);
  }

  onKey(event) {
    if (event.target.matches("input, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "/") this.timeline.search.focus();
    else if (event.key in KEY_MOVES) this.timeline.move(KEY_MOVES[event.key]);
    else return;
    event.preventDefault();
  }
}
