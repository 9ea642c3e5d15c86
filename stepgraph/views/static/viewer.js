// One thread in three panes, which the report and the inspector both show.

const KEY_MOVES = {
  ArrowDown: 1,
  ArrowRight: 1,
  j: 1,
  ArrowUp: -1,
  ArrowLeft: -1,
  k: -1,
  PageDown: 20,
  PageUp: -20,
  End: Infinity,
  Home: -Infinity,
};

class Viewer {
  /** `actionsFor(step)` gives the controls to show above a step, and `linkTo(thread)` the address of another thread. */
  constructor({ actionsFor, linkTo } = {}) {
    this.actionsFor = actionsFor;
    this.calls = new Map();
    this.graph = new GraphPane((key) => this.chooseVisit(key));
    this.timeline = new Timeline(
      this.calls,
      (step) => this.choose(step),
      () => this.showStep(),
    );
    this.context = {
      calls: this.calls,
      linkTo,
      follow: (label) => this.timeline.follow(label),
      keepTasks: (tasks) => this.timeline.keepTasks(tasks),
    };
    this.detail = scroller("step");
    this.actions = h("span.line");
    this.heading = h("div.line.grow.heading");
    const stepper = (label, text, by) =>
      h("button", { onclick: () => this.timeline.move(by), "aria-label": label, title: label }, text);
    const controls = [this.actions, stepper("Previous step", "↑", -1), stepper("Next step", "↓", 1)];
    this.panes = [this.graph.element, this.timeline.element, pane("detail", "Step", controls, this.detail)];
    document.addEventListener("keydown", (event) => this.onKey(event));
    this.clear();
  }

  clear() {
    this.steps = [];
    this.calls.clear();
    this.context.prompts = {};
    this.finished = 0;
    this.run = this.chosen = null;
    this.graph.clear();
    this.timeline.show([]);
    this.timeline.follow(null);
    fill(this.heading);
  }

  /** Take in more steps, and how the thread stands after them. The choice follows, if it was on the last row. */
  update(checkpoints, run) {
    const steps = checkpoints.flatMap((step) => [...(step.abandoned ?? []), step]);
    const isFollowing = !this.steps.includes(this.chosen) || this.chosen === this.timeline.all.at(-1);
    const openSteps = run.open_steps ?? [];
    for (const step of steps) this.take(step);
    for (const step of openSteps) this.learn(step);
    if (run.pictures) this.graph.pictures.set(run.graph, run.pictures);
    this.graph.walk(steps, openSteps);
    this.run = run;
    const standing = run.status === "running" ? [] : [{ kind: "standing", at: run.updated, graph: run.graph, run }];
    this.timeline.show([...this.steps, ...openSteps, ...standing]);
    this.showHeading();
    this.choose(isFollowing ? this.timeline.all.at(-1) : this.chosen);
  }

  take(step) {
    this.steps.push(step);
    this.learn(step);
    this.finished += step.kind === "step";
  }

  /** Keep what later steps refer to. A task of a tool loop has the id of its call as its label, and gets the call's. */
  learn(step) {
    Object.assign(this.context.prompts, step.new_prompts);
    const judged = (step.calls ?? []).map((each) => each.call);
    for (const call of [...(step.messages ?? []).flatMap(callsOf), ...judged]) this.calls.set(call.id, call);
    const named = (label) => (this.calls.has(label) ? callLabel(this.calls.get(label)) : label);
    for (const task of step.tasks ?? []) task.label &&= named(task.label);
    step.labels &&= step.labels.map(named);
  }

  showHeading() {
    const { thread, status, source } = this.run;
    const tasks = this.timeline.all.flatMap((step) => step.tasks ?? []);
    const totals = facts(
      count(this.finished, "step"),
      duration(new Axis(tasks.filter(isWork)).seconds),
      spent(this.run),
      source && `forked from ${source.thread}`,
    );
    fill(this.heading, h("h1.cut", thread), pill(status), h("span.muted.totals", totals));
  }

  choose(step) {
    if (!step) return;
    this.light(step);
    this.timeline.select(step);
    if (step === this.chosen) return;
    this.chosen = step;
    this.showStep();
  }

  showStep() {
    const step = this.chosen;
    fill(
      this.detail,
      step ? stepView(step, this.context) : h("p.empty", "Choose a step to see what it did."),
    ).scrollTop = 0;
    fill(this.actions, step && this.actionsFor?.(step));
  }

  /** Light a step on the version of the graph that ran it. */
  light(step) {
    const stops = Object.entries(step.run?.stops ?? {});
    const stopped = (name) => stops.filter(([, each]) => each === name).map(([key]) => key);
    const last = this.steps.at(-1);
    const ending = step.run?.status === "completed" && last?.graph === step.graph ? last.passed : [];
    const own = [
      Object.keys(step.ran ?? {}),
      stops.map(([key]) => key),
      step.around,
      step.passed,
      step.failed,
      step.undone,
      ending,
    ];
    this.graph.showGraph(step.graph);
    this.graph.mark(
      "lit",
      own.flatMap((keys) => keys ?? []),
    );
    this.graph.mark("failed", step.failed ?? stopped("failed"));
    this.graph.mark("undone", step.undone ?? []);
    for (const name of ["paused", "next"]) this.graph.mark(name, stopped(name));
    this.graph.reveal();
  }

  /** Go to a node's next visit, or round to its first. */
  chooseVisit(key) {
    const { all } = this.timeline;
    const isVisit = (step) => key in (step.ran ?? {}) || step.around?.includes(key) || step.failed?.includes(key);
    this.choose(all.slice(all.indexOf(this.chosen) + 1).find(isVisit) ?? all.find(isVisit));
  }

  onKey(event) {
    const isTyping = event.target.matches("input, textarea, select");
    const isHidden = !this.detail.checkVisibility();
    if (isTyping || isHidden || event.ctrlKey || event.metaKey || event.altKey) return;
    // In a part that scrolls by the arrow keys, j and k still step.
    const isScrolling = event.key.length > 1 && event.target.closest(".own-keys");
    if (event.key === "/") this.timeline.search.focus();
    else if (event.key in KEY_MOVES && !isScrolling) this.timeline.move(KEY_MOVES[event.key]);
    else return;
    event.preventDefault();
  }
}
