// The list of steps, or of their tasks as a waterfall. Only the rows in sight exist as elements.

const ROW = 30;

class Timeline {
  /** `calls` maps ids to tool calls. `onChoose(step)` and `onFilter()` tell of what the reader does. */
  constructor(calls, onChoose, onFilter) {
    Object.assign(this, { calls, onChoose, onFilter });
    this.rows = new KeyedList(h("div.rows"));
    this.list = h(
      "div.scroll",
      { role: "listbox", tabindex: 0, "aria-label": "Steps", onscroll: () => this.draw() },
      this.rows.element,
    );
    this.search = h("input", {
      type: "search",
      placeholder: "Filter  /",
      "aria-label": "Filter the steps",
      oninput: () => this.refilter(),
    });
    this.switcher = h("button", { onclick: () => this.toggleWaterfall(), "aria-pressed": false }, "Waterfall");
    this.followed = h("div.line.followed", { hidden: "" });
    this.element = pane("timeline", "Timeline", [this.switcher, this.search], this.followed, this.list);
    this.texts = new WeakMap();
    this.all = this.shown = this.lines = [];
    this.label = null;
    new ResizeObserver(() => this.draw()).observe(this.list);
  }

  get wanted() {
    return visible(this.search.value.trim()).toLowerCase();
  }

  /** Whether the filter's text is in what `view()` shows of a step or a task. */
  matches(thing, view) {
    if (!this.wanted) return true;
    if (!this.texts.has(thing)) this.texts.set(thing, textIn(view()).toLowerCase());
    return this.texts.get(thing).includes(this.wanted);
  }

  keepsStep(step) {
    const hasLabel =
      this.label === null || step.labels?.includes(this.label) || step.tasks?.some((task) => task.label === this.label);
    const routes = Object.values(step.routes ?? {})
      .flat()
      .map(nodeName);
    const view = () => [titleOf(step), gistOf(step), step.labels, routes, stepContent(step, { calls: this.calls })];
    return hasLabel && this.matches(step, view);
  }

  /** The tasks that the filter singles out. If it found their step by something else, that is all of them. */
  keepTasks(tasks) {
    const view = (task) => () => [task.error, taskView(task, new Axis([task]), { calls: this.calls })];
    const kept = tasks.filter(
      (task) => (this.label === null || task.label === this.label) && this.matches(task, view(task)),
    );
    return kept.length ? kept : tasks;
  }

  /** Show only the tasks and the visits to child graphs that have this label, or with null, everything. */
  follow(label) {
    this.label = label;
    const stop = h("button", { onclick: () => this.follow(null) }, "Show all");
    fill(this.followed, h("span.grow.cut", "Following ", h("b", label)), stop).hidden = label === null;
    this.refilter();
  }

  toggleWaterfall() {
    this.isWaterfall = !this.isWaterfall;
    this.switcher.ariaPressed = this.isWaterfall;
    this.show(this.all);
    this.select(this.chosen);
  }

  refilter() {
    this.show(this.all);
    this.onFilter();
  }

  show(steps) {
    this.all = steps;
    this.shown = steps.filter((step) => (this.wanted || this.label !== null ? this.keepsStep(step) : true));
    this.lines = this.isWaterfall ? this.taskLines() : this.shown.map((step) => ({ step }));
    this.rows.element.style.height = `${this.lines.length * ROW}px`;
    this.draw();
  }

  taskLines() {
    const lines = this.shown.flatMap((step) =>
      this.keepTasks(step.tasks ?? [])
        .filter(isWork)
        .map((task) => ({ step, task })),
    );
    this.axis = new Axis(lines.map(({ task }) => task));
    return lines.sort((a, b) => a.task.began - b.task.began);
  }

  draw() {
    const first = Math.max(0, Math.floor(this.list.scrollTop / ROW) - 10);
    const inSight = this.lines.slice(first, first + Math.ceil(this.list.clientHeight / ROW) + 20);
    // A task's bar depends on all the other tasks, so its row lasts only as long as its line.
    const keyOf = (line) => (line.task ? line : line.step);
    const rows = this.rows.show(inSight, keyOf, (line) => this.row(line));
    rows.forEach((row, at) => {
      row.style.top = `${(first + at) * ROW}px`;
      row.ariaSelected = inSight[at].step === this.chosen;
    });
  }

  row(line) {
    const { step, task } = line;
    const onclick = () => this.pick(line);
    const cells = task ? this.taskCells(step, task) : this.stepCells(step);
    return h(`div.row.line.${step.kind}`, { role: "option", onclick }, h("span.number", step.id), cells);
  }

  stepCells(step) {
    return [
      h(`span.dot.${tone(toneOf(step))}`),
      h("b.cut", titleOf(step)),
      step.labels && h("span.label.cut", step.labels.join(" › ")),
      h("span.grow.cut.muted", gistOf(step)),
      step.kind === "step" && h("span.time", duration(step.seconds)),
    ];
  }

  taskCells(step, task) {
    const [name, label] = [placeOf(step.where, task.node), task.label ?? step.labels?.at(-1)];
    return [
      h("span.task-name.cut", { title: facts(name, label) }, h("b", name), label !== undefined && ` ${label}`),
      this.axis.bar(task),
      taskTime(task),
    ];
  }

  pick(line) {
    this.picked = line;
    this.onChoose(line.step);
  }

  /** Where the chosen step is. In the waterfall it may have several lines, and the one that was picked counts. */
  get position() {
    const picked = this.picked?.step === this.chosen ? this.lines.indexOf(this.picked) : -1;
    return picked >= 0 ? picked : this.lines.findIndex((line) => line.step === this.chosen);
  }

  select(step) {
    this.chosen = step;
    const top = this.position * ROW;
    if (top >= 0)
      this.list.scrollTop = Math.min(top, Math.max(this.list.scrollTop, top + ROW - this.list.clientHeight));
    this.draw();
  }

  move(by) {
    const line = this.lines[Math.max(0, Math.min(this.lines.length - 1, this.position + by))];
    if (line) this.pick(line);
  }
}
