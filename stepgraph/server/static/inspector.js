// The inspector: the viewer over a thread that is followed live, beside its chat, the other threads and the inbox.

const REFRESH_MS = 2000;
let settings = pageData();
let watch = null;
let refreshes = 0;
let nextRefresh = null;

const isOnInbox = () => location.hash === "#inbox";

function go(thread) {
  if (thread === watch?.thread) attempt([], chat.notice, () => watch.open());
  else location.hash = threadLink(thread);
}

const actions = {
  async send(body) {
    go((await request("runs", { ...body, thread: watch?.thread, wait: false })).thread);
  },
  /** With only the token, the server does not know who answers, and an approval with a role or a quorum needs to. */
  asksName: (pause) => settings.anonymous && "quorum" in pause.details,
  async answer(pause, answer, name) {
    const author = { by: name || "inspector", roles: name && pause.details.role ? [pause.details.role] : [] };
    const signal = { name: pause.value, value: answer, request_id: pause.id };
    const [route, body] =
      pause.kind === "signal" ? ["signal", signal] : ["resume", { answers: { [pause.id]: answer }, ...author }];
    await request(threadPath(pause.thread, route), { ...body, wait: false });
    if (pause.thread === watch?.thread) await watch.open();
    await refresh();
  },
  async resume(thread = watch.thread) {
    await request(threadPath(thread, "resume"), { wait: false });
    if (thread === watch?.thread) await watch.open();
    await refresh();
  },
  async cancel() {
    go((await request(threadPath(watch.thread, "cancel"), {})).thread);
  },
};

function configure() {
  chat.composer.configure(settings);
  if (!watch) viewer.graph.showGraph(settings.graph, settings.pictures);
}

async function readLists() {
  const mine = ++refreshes;
  const asked = { ...sidebar.query, ...(watch && { watching: watch.thread }) };
  const [listing, waiting] = await Promise.all([
    request(withQuery("inspector/threads", asked)),
    isOnInbox() && request(withQuery("inspector/inbox", inbox.query)),
  ]);
  if (mine !== refreshes) return;
  sidebar.show(listing, watch?.thread);
  if (waiting) inbox.show(waiting);
  await watch?.catchUp(listing.watched);
  if (listing.server !== settings.server) {
    // The server has been restarted, perhaps with other code.
    settings = await request("inspector/settings");
    configure();
  }
  // A process that was killed could not ask about the calls that it left in doubt.
  if (listing.newly_stalled && (await request("inspector/doubts", {})).threads.length) await readLists();
}

/** Read the lists now, and again in a while. A server that is slow to answer is asked less often. */
async function refresh() {
  const began = performance.now();
  try {
    await readLists();
    fill(trouble);
  } catch (error) {
    fill(trouble, error.message);
  }
  clearTimeout(nextRefresh);
  const pause = Math.min(5 * REFRESH_MS, Math.max(REFRESH_MS, 4 * (performance.now() - began)));
  nextRefresh = setTimeout(() => document.hidden || refresh(), pause);
}

function route() {
  const thread = new URLSearchParams(location.hash.slice(1)).get("thread") || null;
  watch?.close();
  watch = thread && new Watch(thread, viewer, chat, { onRest: refresh, onReplaced: route });
  main.classList.toggle("on-inbox", isOnInbox());
  viewer.clear();
  inbox.reset();
  configure();
  chat.switchTo(thread);
  reportLink.hidden = !thread;
  if (thread) reportLink.href = addressOf(threadPath(thread, "report"));
  if (thread) go(thread);
  if (isOnInbox()) inbox.scroller.focus();
  refresh();
}

const viewer = new Viewer({
  actionsFor: (step) => forkButtons(watch.thread, step, go, chat.notice),
  linkTo: threadLink,
});
const chat = new Chat(actions);
const sidebar = new Sidebar(refresh);
const inbox = new Inbox(actions, refresh);
const trouble = noticeView();
const reportLink = h("a.button", { download: "report.html" }, "Save report");
const main = h("main.inspector", sidebar.element, chat.element, viewer.panes, inbox.element);

document.body.append(
  h("header.bar.line", h("span.brand", "stepgraph"), viewer.heading, trouble, reportLink, themeButton()),
  main,
);
new Aim();
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
route();
