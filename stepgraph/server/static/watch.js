// One thread, followed for as long as it is on the page.

const BATCH_MS = 30;

class Watch {
  /** It draws into `viewer` and `chat`, and calls `onRest()` when the thread has come to rest. */
  constructor(thread, viewer, chat, { onRest, onReplaced }) {
    Object.assign(this, { thread, viewer, chat, onRest, onReplaced });
    this.after = -1;
    this.openings = 0;
    this.arrived = [];
    this.active = new Map();
  }

  /** Read how the thread stands, and then its steps. It may be called again, such as for a thread that was missing. */
  async open() {
    const mine = ++this.openings;
    const { run } = await request(inspectorPath("view", this.thread));
    if (this.isClosed || mine !== this.openings) return;
    // Another thread has taken its name, such as after a restart of a server whose store is in memory.
    if (this.run && run.created !== this.run.created) return this.onReplaced();
    this.run = run;
    this.isAtRest = false;
    fill(this.chat.notice);
    if (this.after >= 0) this.show();
    this.follow();
  }

  /** Read on from the last checkpoint until the thread is at rest. The browser reconnects a stream that breaks. */
  follow() {
    this.source?.close();
    const source = new EventSource(addressOf(inspectorPath("events", this.thread), { after: this.after }));
    const on = (type, handle) => source.addEventListener(type, (event) => handle(parse(event.data)));
    source.onopen = () => this.chat.dropDrafts();
    on("checkpoint", (step) => this.onCheckpoint(step));
    on("node_started", ({ keys }) => this.onStarted(keys));
    on("token", (event) => this.onToken(event));
    on("reply_discarded", ({ keys }) => this.chat.dropDrafts([keys[0]]));
    on("finished", (run) => this.onFinished(run));
    this.source = source;
  }

  /** Take up the thread again if its listing `now` shows that someone else has moved it on. */
  async catchUp(now) {
    const isFollowing = this.source?.readyState < EventSource.CLOSED;
    if (!now && this.run) fill(this.chat.notice, "This thread no longer exists.");
    if (!now || isFollowing) return;
    const isSame = this.isAtRest && Object.entries(now).every(([name, value]) => this.run[name] === value);
    if (!isSame) await this.open();
  }

  markRunning() {
    this.run = { ...this.run, status: "running", error: null, open_steps: [] };
  }

  onCheckpoint(step) {
    this.after = step.id;
    this.arrived.push(step);
    if (step.id > this.run.checkpoint) {
      const answered = new Set(step.answers?.map((answer) => answer.pause.id));
      this.run.pauses = this.run.pauses.filter((pause) => !answered.has(pause.id));
      this.run.tokens += step.tokens ?? 0;
      this.markRunning();
    }
    for (const key of Object.keys(step.ran ?? {})) this.active.delete(key);
    this.showSoon();
  }

  onStarted(keys) {
    this.active.set(keys[0], keys);
    this.markRunning();
    this.showSoon();
  }

  onToken(event) {
    if (this.timer) this.show();
    this.chat.keepingEnd(() => this.chat.type(event));
  }

  onFinished(run) {
    this.source.close();
    this.run = run;
    this.isAtRest = true;
    this.active.clear();
    this.chat.dropDrafts();
    this.show();
    this.onRest();
  }

  showSoon() {
    this.timer ??= setTimeout(() => this.show(), BATCH_MS);
  }

  show() {
    const { viewer, chat } = this;
    clearTimeout(this.timer);
    this.timer = null;
    const steps = this.arrived.splice(0);
    viewer.update(steps, this.run);
    viewer.graph.mark("active", [...this.active.values()].flat());
    chat.keepingEnd(() => {
      chat.dropDrafts(steps.flatMap((step) => Object.keys(step.ran ?? {})));
      if (steps.some((step) => step.kind === "cancel")) chat.dropDrafts();
      chat.add(steps);
      chat.showStatus(this.run);
    });
  }

  close() {
    this.isClosed = true;
    this.source?.close();
    clearTimeout(this.timer);
  }
}
