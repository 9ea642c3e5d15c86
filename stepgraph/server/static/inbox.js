// What waits for a person, in all threads.

const INBOX_PAGE = 200;
const INBOX_KINDS = {
  "Needs a person": "",
  Approvals: "approval",
  Questions: "question",
  "In doubt": "in_doubt",
  Breakpoints: "breakpoint",
  Signals: "signal",
  Timers: "timer",
};

function originView({ thread, title, metadata, created }) {
  const link = h("a", { href: threadLink(thread) }, thread);
  return h(
    "div.origin",
    h("p.muted", "In ", link, ` since ${clock(created)}`),
    title && h("p.cut", title),
    metadataView(metadata),
  );
}

class Inbox {
  /** `refresh()` asks for the lists again. */
  constructor(actions, refresh) {
    this.limit = INBOX_PAGE;
    this.pauses = new PauseList(actions, originView);
    this.filters = new Filters("the inbox", "kind", INBOX_KINDS, () => {
      this.reset();
      refresh();
    });
    this.total = h("span.muted");
    this.empty = h("p.empty", { hidden: "" });
    const showMore = () => {
      this.limit += INBOX_PAGE;
      refresh();
    };
    this.more = h("button.more", { onclick: showMore, hidden: "" });
    this.scroller = scroller("talk", this.pauses.element, this.more, this.empty);
    const tidy = h("button", { onclick: () => this.pauses.remove((card) => card.isClosed) }, "Clear answered");
    this.element = pane("inbox", "Inbox", [this.total, tidy], this.filters.element, this.scroller);
  }

  get query() {
    return { ...this.filters.query, limit: this.limit };
  }

  reset() {
    this.limit = INBOX_PAGE;
    this.pauses.remove((card) => !(card.isClosed && card.isLost));
  }

  show({ pauses, total, more_waiting: isMore }) {
    const counted = (count) => count.toLocaleString("en") + (isMore ? "+" : "");
    this.pauses.show(pauses);
    fill(this.total, `${counted(total)} waiting`);
    fill(this.more, `Show more (${counted(total - pauses.length)} not shown)`).hidden =
      pauses.length >= total && !isMore;
    fill(this.empty, this.filters.isSet ? "Nothing matches." : "Nothing waits for an answer.").hidden = total > 0;
  }
}
