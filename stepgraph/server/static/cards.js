// Open pauses as cards that a person can answer. When its pause closes, a card becomes a notice of the same size.

const isOverdue = (pause) => pause.deadline !== null && pause.deadline * 1000 <= Date.now();

class PauseCard {
  /** `actions` has answer(pause, answer, name), resume(thread) and asksName(pause). `heading` says whose pause it is, where that is not plain. */
  constructor(pause, actions, heading) {
    this.actions = actions;
    this.heading = heading;
    this.subject = h("div.stack");
    this.controls = h("div.stack");
    this.notice = noticeView();
    this.name = actions.asksName(pause) && h("input", { placeholder: "Your name", "aria-label": "Your name" });
    const parts = [this.subject, heading, this.name, this.controls, this.notice];
    this.element = h("div.card.pause.answerable.tone-paused", { tabindex: -1 }, parts);
    this.update(pause);
  }

  /** Only what has changed is drawn again, so that a refresh never wipes what is being typed. */
  update(pause) {
    const before = this.pause;
    this.pause = pause;
    if (JSON.stringify(pause) !== JSON.stringify(before)) fill(this.subject, pauseParts(pause));
    if (this.wasOverdue !== isOverdue(pause)) this.offer();
  }

  offer() {
    this.wasOverdue = isOverdue(this.pause);
    this.isBegun = false;
    fill(this.notice);
    if (this.wasOverdue) return this.offerToGoOn();
    const button = (choice) => {
      const onclick = () => (choice.input ? this.ask(choice) : this.send(() => choice.answer));
      return h(choice.primary ? "button.primary" : "button", { onclick }, choice.label);
    };
    fill(this.controls, h("div.line.wrap", choicesFor(this.pause).map(button)));
  }

  offerToGoOn() {
    const onclick = (event) => attempt([event.target], this.notice, () => this.actions.resume(this.pause.thread));
    const words =
      this.pause.kind === "timer" ? "Its time has come." : "The deadline has passed, so the default answer applies.";
    fill(this.controls, h("div.line.wrap", h("button.primary", { onclick }, "Go on"), h("span.muted", words)));
  }

  ask(choice) {
    const input = choice.input();
    const confirm = h("button.primary", { onclick: () => this.send(() => choice.answer(input.read())) }, choice.send);
    this.isBegun = true;
    fill(this.controls, input.element, h("div.line", confirm, h("button", { onclick: () => this.offer() }, "Back")));
    this.controls.scrollIntoView({ block: "nearest" });
    this.controls.querySelector("input, textarea")?.focus();
  }

  async send(makeAnswer) {
    // The focus stays here, so a key that is held down cannot reach another card.
    this.element.focus({ preventScroll: true });
    await attempt(this.controls.querySelectorAll("button"), this.notice, async () => {
      const answer = makeAnswer();
      const name = this.name && this.name.value.trim();
      if (name === "") throw new Error("Give your name first. This approval counts each person once.");
      this.isBegun = true;
      this.isTaken = false;
      this.sending = this.actions.answer(this.pause, answer, name);
      try {
        await this.sending;
        this.isTaken = true;
      } catch (error) {
        if (error.type !== "PauseClosedError") throw error;
        this.refusal = error.message;
        await this.close();
      }
    });
    if (this.isTaken && !this.isClosed) this.offer();
  }

  /** Whether the reader meant to answer, and it was closed some other way. That notice stays until it is dismissed. */
  get isLost() {
    return Boolean(this.refusal) || (this.isBegun && !this.isTaken);
  }

  /** Say who decided what, in the card's own place. */
  close() {
    this.closing ??= this.becomeNotice();
    return this.closing;
  }

  async becomeNotice() {
    this.isClosed = true;
    this.element.style.minHeight = `${this.element.offsetHeight}px`;
    this.element.className = "card closed answerable";
    if (this.name) this.name.remove();
    fill(this.controls, h("p.muted", "No longer open."));
    // The reader's own answer may still be on its way back.
    await this.sending?.catch(() => {});
    const path = withQuery(inspectorPath("answers", this.pause.thread), { pause: this.pause.id });
    await attempt([], this.notice, async () => this.showOutcome(await request(path)));
  }

  showOutcome(answers) {
    const outcome = answers.length ? answers.map(decisionLine) : h("p", "It was closed without an answer.");
    const dismiss = h("button", { onclick: () => this.element.remove() }, "Dismiss");
    const warning = h("div.line.wrap", { role: "alert" }, h("b.notice.grow", "Your answer was not recorded."), dismiss);
    this.element.classList.toggle("tone-failed", this.isLost);
    fill(this.subject, subjectView(this.pause.value));
    fill(this.controls, outcome, this.isLost && warning);
  }
}

class PauseList {
  constructor(actions, headingOf = () => null) {
    this.element = h("div.stack");
    this.cards = new Map();
    this.make = (pause) => new PauseCard(pause, actions, headingOf(pause));
  }

  /** Show these pauses, and close the cards of all others. New cards go at the end. */
  show(pauses) {
    const open = new Set(pauses.map((pause) => pause.id));
    for (const [id, card] of this.cards) {
      if (!open.has(id)) card.close();
    }
    for (const pause of pauses) {
      const card = this.cards.get(pause.id);
      if (!card) this.add(pause);
      else if (!card.isClosed) card.update(pause);
    }
  }

  add(pause) {
    const card = this.make(pause);
    this.cards.set(pause.id, card);
    this.element.append(card.element);
  }

  /** Close the cards of the pauses for which `isOver(pause)` holds, and take away those that have nothing to report. */
  async retire(isOver) {
    const over = [...this.cards.values()].filter((card) => isOver(card.pause));
    await Promise.all(over.map((card) => card.close()));
    this.remove((card) => over.includes(card) && !card.isLost);
  }

  /** Take away the cards for which `isDone(card)` holds. */
  remove(isDone) {
    for (const [id, card] of this.cards) {
      if (!isDone(card)) continue;
      card.element.remove();
      this.cards.delete(id);
    }
  }
}
