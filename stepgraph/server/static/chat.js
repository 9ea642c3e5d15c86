// A thread as a conversation, with the box that adds to it.

const KEPT_ENTRIES = 300;
const NEAR_THE_END = 60;

class Chat {
  /** `actions` has send(body), answer(pause, answer), resume(thread) and cancel(). */
  constructor(actions) {
    this.log = h("div.stack");
    this.drafts = h("div.stack");
    this.ending = h("div.stack");
    this.pauses = new PauseList(actions);
    this.welcome = h("p.empty");
    this.scroller = scroller("talk", this.welcome, this.log, this.drafts, this.pauses.element, this.ending);
    // An image takes its room only once it has been decoded.
    this.scroller.addEventListener("load", () => this.returnToEnd(), true);
    this.notice = noticeView();
    this.composer = new Composer(actions.send, this.notice);
    const act = (work) => (event) => attempt([event.target], this.notice, work);
    this.resumer = h("button.primary", { onclick: act(actions.resume) }, "Resume");
    this.canceller = h("button", { onclick: act(actions.cancel) }, "Cancel turn");
    this.element = pane(
      "chat",
      "Chat",
      [this.resumer, this.canceller],
      this.scroller,
      this.notice,
      this.composer.element,
    );
  }

  switchTo(thread) {
    this.typing = new Map();
    this.heard = new Set();
    this.lastWords = null;
    for (const part of [this.log, this.drafts, this.notice]) fill(part);
    this.pauses.remove(() => true);
    this.composer.switchTo(thread);
    this.showStatus(null);
  }

  /** Keep the end in sight through a change, unless the reader has scrolled away from it. */
  keepingEnd(change) {
    const { scrollHeight, scrollTop, clientHeight } = this.scroller;
    change();
    this.wasAtEnd = scrollHeight - scrollTop - clientHeight < NEAR_THE_END;
    this.returnToEnd();
  }

  returnToEnd() {
    if (this.wasAtEnd) this.scroller.scrollTop = this.scroller.scrollHeight;
  }

  /** What a step adds to the conversation, as functions that build it, since only the last entries are shown. */
  entriesOf(step) {
    const given = [...(step.abandoned ?? []), step].flatMap((each) => each.answers ?? []);
    const answers = given.filter((each) => each.pause.kind !== "breakpoint").map((each) => () => answerView(each));
    // A child graph's messages count when its parent's step takes them over.
    if (step.where) return answers;
    // Of a list that was written anew, only what has not been said before is news.
    const rewritten = (step.diff ?? []).flatMap((change) => change.messages ?? []);
    const isReplaced =
      this.heard.size > 0 && step.diff?.some((change) => change.messages && changeWords(change) !== "inserted");
    const messages = [
      ...rewritten.filter((message) => !this.heard.has(JSON.stringify(message))),
      ...(step.messages ?? []),
    ];
    for (const message of messages) this.heard.add(JSON.stringify(message));
    this.lastWords = messages.at(-1)?.content ?? this.lastWords;
    const remark = (text) => () => h("p.remark.muted", text);
    return [
      step.source && remark(`Forked from ${step.source.thread}`),
      ...answers,
      isReplaced && remark("Earlier messages were replaced"),
      ...messages.map((message) => () => messageView(message)),
      step.kind === "cancel" && remark("The turn was cancelled"),
    ].filter(Boolean);
  }

  add(steps) {
    const entries = steps.flatMap((step) => this.entriesOf(step));
    this.log.append(...entries.slice(-KEPT_ENTRIES).map((build) => build()));
    while (this.log.childElementCount > KEPT_ENTRIES) this.log.firstElementChild.remove();
    // The log now says how these were answered, so their cards can go, unless the reader's own answer was lost.
    const answered = new Set(steps.flatMap((step) => step.answers ?? []).map((each) => each.pause.id));
    const isCancelled = steps.some((step) => step.kind === "cancel");
    this.pauses.retire((pause) => answered.has(pause.id) || isCancelled);
  }

  /** Add words to the reply that a node is giving. */
  type({ keys, where, node, text }) {
    if (!text) return;
    if (!this.typing.has(keys[0])) {
      const card = h("div.card.tone-assistant.draft", h("span.who", placeOf(where, node)), h("p.text"));
      this.typing.set(keys[0], this.drafts.appendChild(card));
    }
    this.typing.get(keys[0]).lastElementChild.append(visible(text));
  }

  dropDrafts(keys = [...this.typing.keys()]) {
    for (const key of keys) {
      this.typing.get(key)?.remove();
      this.typing.delete(key);
    }
  }

  /** Show how the thread stands. `run` is null if there is no thread yet. */
  showStatus(run) {
    const isOpen = run !== null && !["completed", "cancelled"].includes(run.status);
    this.pauses.show(run?.pauses ?? []);
    this.resumer.hidden = !isOpen || run.status === "running" || run.pauses.length > 0;
    this.canceller.hidden = !isOpen;
    this.composer.setBusy(isOpen);
    this.showEnding(run ?? {});
    this.welcome.hidden =
      isOpen || [this.log, this.drafts, this.pauses.element, this.ending].some((part) => part.firstChild);
    const invitation = this.composer.takesMessage ? "Send a message" : "Run the graph";
    fill(this.welcome, run ? "This thread has no messages." : `${invitation} to start a thread.`);
  }

  /** It is drawn again only if it has changed, so that what the reader has unfolded stays open. */
  showEnding({ status, error, traceback, output, inbox = [] }) {
    const isUnsaid = status === "completed" && output !== null && output !== this.lastWords;
    const shown = JSON.stringify([error, traceback, isUnsaid && [output], inbox]);
    if (shown === this.shownEnding) return;
    this.shownEnding = shown;
    fill(
      this.ending,
      error && errorView(error, traceback),
      isUnsaid && h("div.card.tone-completed", h("span.who", "output"), tree(output)),
      inbox.map(arrivalView),
    );
  }
}
