// The list of threads, the way to the inbox, and the filters that both have.

const THREADS_PAGE = 50;
const TYPING_MS = 200;
const STATUSES = ["running", "paused", "stalled", "failed", "completed", "cancelled"];

function age(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / (24 * 60))} d`;
}

function metadataView(metadata) {
  const shown = Object.entries(metadata).map(([key, value]) => `${key}=${brief(value)}`);
  return shown.length > 0 && h("div.cut.muted", h("small", shown.join(" ")));
}

/** A search box, and a menu that sets the query's `parameter` to one of `options`, which maps labels to values. */
class Filters {
  constructor(subject, parameter, options, onChange) {
    this.parameter = parameter;
    this.search = h("input.grow", {
      type: "search",
      placeholder: "Search, or key=value",
      "aria-label": `Search ${subject}`,
    });
    this.menu = h(
      "select",
      { "aria-label": `Filter ${subject} by ${parameter}` },
      Object.entries(options).map(([label, value]) => h("option", { value }, label)),
    );
    this.query = {};
    const apply = () => {
      const chosen = { search: this.search.value.trim(), [parameter]: this.menu.value };
      this.query = Object.fromEntries(Object.entries(chosen).filter(([, value]) => value));
      onChange();
    };
    this.menu.onchange = apply;
    this.search.oninput = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(apply, TYPING_MS);
    };
    this.element = h("div.line.wrap.filters", this.search, this.menu);
  }

  get isSet() {
    return Object.keys(this.query).length > 0;
  }
}

class Sidebar {
  /** `refresh()` asks for the lists again. */
  constructor(refresh) {
    this.limit = THREADS_PAGE;
    this.waiting = h("span");
    this.inbox = h("a.line.entry.inbox-link", { href: "#inbox" }, h("b.grow", "Inbox"), this.waiting);
    this.list = new KeyedList(h("nav", { "aria-label": "Threads" }));
    const statuses = { "Any status": "", ...Object.fromEntries(STATUSES.map((status) => [status, status])) };
    this.filters = new Filters("the threads", "status", statuses, () => {
      this.limit = THREADS_PAGE;
      refresh();
    });
    const showMore = () => {
      this.limit += THREADS_PAGE;
      refresh();
    };
    this.more = h("button.more", { onclick: showMore, hidden: "" }, "Show more");
    this.empty = h("p.empty", { hidden: "" }, "No thread matches.");
    const threads = h("div.scroll.own-keys", this.list.element, this.more, this.empty);
    const body = [this.inbox, this.filters.element, threads];
    this.element = pane("sidebar", "Threads", h("a.button", { href: "#" }, "New"), body);
  }

  get query() {
    return { ...this.filters.query, limit: this.limit };
  }

  show({ threads, more, waiting, more_waiting: isMore }, current) {
    fill(this.waiting, waiting > 0 && pill(waiting.toLocaleString("en") + (isMore ? "+" : ""), "paused"));
    this.inbox.setAttribute("aria-current", location.hash === "#inbox");
    this.more.hidden = !more;
    this.empty.hidden = threads.length > 0 || !this.filters.isSet;
    const rows = threads.map(({ updated, ...rest }) => ({
      ...rest,
      when: age(updated),
      isCurrent: rest.thread === current,
    }));
    const focused = this.list.element.querySelector(":focus")?.title;
    const entries = this.list.show(rows, JSON.stringify, (row) => this.entry(row));
    entries.find((entry) => entry.title === focused)?.focus();
  }

  entry({ thread, title, status, metadata, due, when, isCurrent }) {
    return h(
      "a.entry",
      { href: threadLink(thread), "aria-current": isCurrent, title: thread },
      h("div.cut", title || thread),
      title && h("div.cut.muted", h("small", thread)),
      metadataView(metadata),
      due > Date.now() / 1000 && h("div.cut.muted", h("small", `due ${clock(due)}`)),
      h("div.line.muted", h(`span.dot.${tone(status)}`), h("small.grow", status), h("small", when)),
    );
  }
}
