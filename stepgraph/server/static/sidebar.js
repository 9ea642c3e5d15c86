// The list of threads, and the way to the inbox.

const MORE_THREADS = 50;
const MOST_THREADS = 1000;
const threadLink = (thread) => `#thread=${encodeURIComponent(thread)}`;

function age(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 60) return minutes < 1 ? "now" : `${minutes} min`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / (24 * 60))} d`;
}

class Sidebar {
  constructor(refresh) {
    this.limit = MORE_THREADS;
    this.waiting = h("span");
    this.inbox = h("a.line.entry.inbox-link", { href: "#inbox" }, h("b.grow", "Inbox"), this.waiting);
    this.list = h("nav", { "aria-label": "Threads" });
    const onclick = () => {
      this.limit = Math.min(MOST_THREADS, this.limit + MORE_THREADS);
      refresh();
    };
    this.more = h("button.more", { onclick, hidden: "" }, "Show more");
    this.element = pane("sidebar", "Threads", h("a.button", { href: "#" }, "New"), this.inbox, h("div.scroll", this.list, this.more));
  }

  show(threads, pauses, current) {
    fill(this.waiting, pauses.length > 0 && pill(pauses.length, "paused"));
    this.inbox.setAttribute("aria-current", location.hash === "#inbox");
    this.more.hidden = threads.length < this.limit || this.limit === MOST_THREADS;
    const rows = threads.map(({ thread, status, updated }) => [thread, status, age(updated), thread === current]);
    // Rebuilding the same rows would take the focus, or a click that is half done, from the reader.
    if (this.drawn === (this.drawn = JSON.stringify(rows))) return;
    const entry = ([thread, status, when, chosen]) =>
      h(
        "a.entry",
        { href: threadLink(thread), "aria-current": chosen, title: thread },
        h("div.cut", thread),
        h("div.line.muted", h(`span.dot.${tone(status)}`), h("small.grow", status), h("small", when)),
      );
    fill(this.list, rows.map(entry));
  }
}
