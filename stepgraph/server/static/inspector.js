// The inspector: the viewer over a thread that is followed live, beside its chat and the other threads.

const REFRESH_MS = 2000;
const BATCH_MS = 30;
const settings = pageData();

/** One thread, followed for as long as it is on the page. */
class Watch {
  constructor(thread) {
    this.thread = thread;
    this.after = -1;
    this.arrived = [];
    this.active = new Map();
  }

  async open() {
    const { pictures, run } = await request(inspectorPath("view", this.thread));
    if (this.closed) return;
    viewer.graph.setPictures(pictures);
    this.run = run;
    this.follow();
  }

  /** Read on from the last checkpoint until the thread is at rest. The browser reconnects a stream that breaks. */
  follow() {
    if (this.closed || !this.run) return;
    this.source?.close();
    const source = (this.source = new EventSource(addressOf(inspectorPath("events", this.thread), { after: this.after })));
    const on = (type, handle) => source.addEventListener(type, (event) => handle(parse(event.data)));
    source.onopen = () => chat.dropDrafts();
    on("checkpoint", (step) => this.onCheckpoint(step));
    on("node_started", ({ keys }) => this.onStarted(keys));
    on("token", (event) => {
      this.flush();
      chat.keepingEnd(() => chat.type(event));
    });
    on("finished", (run) => this.onFinished(run));
  }

  get isFollowing() {
    return this.source?.readyState < EventSource.CLOSED;
  }

  answered(answers) {
    this.run = { ...this.run, pauses: this.run.pauses.filter((pause) => !(pause.id in answers)) };
    this.show();
    this.follow();
  }

  markRunning() {
    this.run = { ...this.run, status: "running", pauses: [], error: null };
  }

  onCheckpoint(step) {
    this.after = step.id;
    this.arrived.push(step);
    if (step.id > this.run.checkpoint) this.markRunning();
    for (const key of Object.keys(step.ran ?? {})) this.active.delete(key);
    this.showSoon();
  }

  onStarted(keys) {
    this.active.set(keys[0], keys);
    this.markRunning();
    this.showSoon();
  }

  onFinished(run) {
    this.source.close();
    this.run = run;
    this.active.clear();
    chat.dropDrafts();
    this.show();
    refresh();
  }

  showSoon() {
    this.timer ??= setTimeout(() => this.show(), BATCH_MS);
  }

  flush() {
    if (this.timer) this.show();
  }

  show() {
    clearTimeout(this.timer);
    this.timer = null;
    const steps = this.arrived.splice(0);
    viewer.update(steps, this.run);
    viewer.graph.mark("active", [...this.active.values()].flat());
    chat.keepingEnd(() => {
      chat.dropDrafts(steps.flatMap((step) => Object.keys(step.ran ?? {})));
      chat.add(steps);
      chat.stand(this.run);
    });
  }

  close() {
    this.closed = true;
    this.source?.close();
    clearTimeout(this.timer);
  }
}

let watch = null;
let refreshes = 0;

function go(thread) {
  if (thread === watch?.thread) watch.follow();
  else location.hash = threadLink(thread);
}

async function resume(thread, answers) {
  await request(threadPath(thread, "resume"), { answers, by: "inspector", wait: false });
  if (thread === watch?.thread) watch.answered(answers);
  await refresh();
}

const actions = {
  send: async (body) => go((await request("runs", { ...body, thread: watch?.thread, wait: false })).thread),
  answer: (pause, answer) => resume(pause.thread, { [pause.id]: answer }),
  resume: () => resume(watch.thread, {}),
  cancel: async () => go((await request(threadPath(watch.thread, "cancel"), {})).thread),
};

function forkButton(step) {
  // A child graph's checkpoint is only a part of its parent's step.
  if (step.id === undefined || step.where) return null;
  const fork = async () => go((await request(threadPath(watch.thread, "fork"), { at: step.id })).thread);
  return h("button", { onclick: (event) => attempt([event.target], chat.notice, fork) }, "Fork from here");
}

async function refresh() {
  const mine = ++refreshes;
  try {
    const [threads, pauses] = await Promise.all([request(`threads?limit=${sidebar.limit}`), request("pauses")]);
    if (mine !== refreshes) return;
    sidebar.show(threads, pauses, watch?.thread);
    inbox.show(pauses);
    inboxEmpty.hidden = pauses.length > 0;
    fill(trouble);
    // Someone else may have moved the thread on.
    const listed = threads.find((each) => each.thread === watch?.thread);
    if (listed && watch.run && !watch.isFollowing && (listed.updated !== watch.run.updated || listed.status !== watch.run.status)) watch.follow();
  } catch (error) {
    fill(trouble, error.message);
  }
}

function route() {
  const thread = new URLSearchParams(location.hash.slice(1)).get("thread");
  watch?.close();
  watch = thread ? new Watch(thread) : null;
  main.classList.toggle("on-inbox", location.hash === "#inbox");
  viewer.clear();
  chat.clear();
  reportLink.hidden = !thread;
  if (thread) reportLink.href = addressOf(threadPath(thread, "report"));
  if (thread) attempt([], chat.notice, () => watch.open());
  else viewer.graph.setPictures(settings.pictures);
  refresh();
}

const viewer = new Viewer(forkButton);
const chat = new Chat(actions, settings);
const sidebar = new Sidebar(refresh);
const inbox = new PauseList(actions.answer, (pause) =>
  h("p.muted", "In ", h("a", { href: threadLink(pause.thread) }, pause.thread), ` since ${clock(pause.created)}`),
);
const inboxEmpty = h("p.empty", "Nothing waits for an answer.");
const inboxPane = pane("inbox", "Inbox", null, h("div.scroll.talk", inboxEmpty, inbox.element));
const trouble = noticeView();
const reportLink = h("a.button", { download: "report.html" }, "Save report");
const main = h("main.inspector", sidebar.element, chat.element, viewer.panes, inboxPane);

document.body.append(h("header.bar.line", h("span.brand", "stepgraph"), viewer.heading, trouble, reportLink, themeButton()), main);
addEventListener("hashchange", route);
setInterval(() => document.hidden || refresh(), REFRESH_MS);
route();
