// A thread as a conversation, with the box that adds to it.

const KEPT_MESSAGES = 300;

class Chat {
  /** `actions` has send(body), answer(pause, answer), resume() and cancel(). `accepts` says what the graph takes. */
  constructor(actions, accepts) {
    this.accepts = accepts;
    this.log = h("div.stack");
    this.drafts = h("div.stack");
    this.ending = h("div.stack");
    this.pauses = new PauseList(actions.answer);
    this.welcome = h("p.empty");
    this.scroller = h("div.scroll.talk", this.welcome, this.log, this.drafts, this.pauses.element, this.ending);
    this.notice = noticeView();
    const act = (work) => (event) => attempt([event.target], this.notice, work);
    this.resumer = h("button.primary", { onclick: act(actions.resume) }, "Resume");
    this.canceller = h("button", { onclick: act(actions.cancel) }, "Cancel turn");
    this.element = pane("chat", "Chat", [this.resumer, this.canceller], this.scroller, this.notice, this.composer(actions.send));
    this.clear();
  }

  composer(send) {
    const { input, fields } = this.accepts;
    this.hint = input ? "Message" : fields.length ? `A JSON object with ${fields.join(", ")}` : "This graph takes no input";
    this.box = h("textarea.grow", { rows: 2, "aria-label": input ? "Message" : "Input" });
    const submit = async () => {
      const text = this.box.value;
      if (input && !text.trim()) return;
      await send(input ? { message: text } : { fields: parse(text.trim() || "{}") });
      this.box.value = "";
    };
    const onclick = () => attempt([this.sender], this.notice, submit).then(() => (this.sender.disabled = this.isOpen));
    this.sender = h("button.primary", { onclick }, input ? "Send" : "Run");
    this.box.onkeydown = (event) => {
      // Enter also ends the choice of a Chinese or Japanese word.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.sender.click();
    };
    return h("div.line.composer", this.box, this.sender);
  }

  clear() {
    this.typing = new Map();
    this.lastWords = null;
    for (const part of [this.log, this.drafts, this.notice]) fill(part);
    this.stand(null);
  }

  /** Keep the end in sight through a change, unless the reader has scrolled away from it. */
  keepingEnd(change) {
    const { scroller } = this;
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
    change();
    if (atEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  add(steps) {
    const messages = steps.filter((step) => !step.where).flatMap((step) => {
      const added = messagesOf(step);
      // A node that rewrites the list reports all of it, and that has been said before.
      return step.kind === "step" && added.length > 1 && added.some((each) => each.role === "user") ? [] : added;
    });
    this.lastWords = messages.at(-1)?.content ?? this.lastWords;
    this.log.append(...messages.slice(-KEPT_MESSAGES).map((message) => messageView(message)));
    while (this.log.childElementCount > KEPT_MESSAGES) this.log.firstElementChild.remove();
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

  stand(run) {
    this.isOpen = Boolean(run) && !["completed", "cancelled"].includes(run.status);
    this.pauses.show(run?.pauses ?? []);
    const overdue = run?.pauses.some((pause) => pause.deadline && pause.deadline * 1000 < Date.now());
    this.resumer.hidden = !this.isOpen || run.status === "running" || (run.pauses.length > 0 && !overdue);
    this.canceller.hidden = !this.isOpen;
    this.sender.disabled = this.isOpen;
    this.box.placeholder = this.isOpen ? "The turn is not over yet" : this.hint;
    const unsaid = run?.status === "completed" && run.output !== null && run.output !== this.lastWords;
    fill(this.ending, run?.error && errorView(run.error), unsaid && h("div.card.tone-completed", h("span.who", "output"), tree(run.output)));
    this.welcome.hidden = [this.log, this.drafts, this.pauses.element, this.ending].some((part) => part.firstChild) || this.isOpen;
    fill(this.welcome, run ? "This thread has no messages." : `${this.accepts.input ? "Send a message" : "Run the graph"} to start a thread.`);
  }
}
