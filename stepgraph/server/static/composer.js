// The box that starts a turn: a message, a form of the state's fields, or both.

class Composer {
  /** `send(body)` gives the input to the server. What goes wrong is said in `notice`. */
  constructor(send, notice) {
    this.send = send;
    this.notice = notice;
    this.unsent = new Map();
    this.thread = null;
    this.box = h("textarea.grow", { rows: 2, "aria-label": "Message", onkeydown: (event) => this.onKey(event) });
    this.fields = h("div.input-fields.own-keys");
    this.sender = h("button.primary", { onclick: () => this.submit(this.canSteer ? "steer" : "queue") });
    this.queuer = h("button", { onclick: () => this.submit("queue"), title: "Keep it for the next turn" }, "Queue");
    this.element = h("div.composer", this.fields, h("div.line", this.box, this.queuer, this.sender));
  }

  /** `input` names the field that takes a message, and `form` is the schema of the other fields that may be set. */
  configure({ input, form }) {
    const accepted = JSON.stringify([input, form]);
    if (accepted === this.accepted) return;
    this.accepted = accepted;
    this.messageField = input;
    this.takesMessage = input !== null;
    this.form = form;
    this.box.hidden = !this.takesMessage;
    this.showForm();
    this.setBusy(this.isBusy);
  }

  showForm(input = inputFor("Input", undefined, this.form)) {
    this.input = input;
    this.fields.hidden = isBlank(this.form.properties);
    const details = h("details", h("summary", this.takesMessage ? "Other fields" : "Input"), input.element);
    details.open = !this.takesMessage && this.thread === null;
    fill(this.fields, details);
  }

  /** What has been typed and not sent stays with its thread. */
  switchTo(thread) {
    this.unsent.set(this.thread, { text: this.box.value, input: this.input });
    this.thread = thread;
    this.box.value = this.unsent.get(thread)?.text ?? "";
    this.showForm(this.unsent.get(thread)?.input);
  }

  setBusy(isBusy) {
    this.isBusy = isBusy;
    this.canSteer = isBusy && this.takesMessage;
    this.queuer.hidden = !this.canSteer;
    this.box.placeholder = isBusy ? "Message for this turn or the next" : "Message";
    const [whenIdle, whenBusy] = this.takesMessage ? ["Send", "Steer"] : ["Run", "Queue"];
    fill(this.sender, isBusy ? whenBusy : whenIdle);
  }

  onKey(event) {
    // Enter also ends the choice of a Chinese or Japanese word.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.sender.click();
  }

  /** `ifBusy` counts only if the thread is in a turn when the input arrives. */
  async submit(ifBusy) {
    const from = this.thread;
    await attempt([this.sender, this.queuer], this.notice, async () => {
      const input = this.input.read();
      if (this.takesMessage && this.box.value.trim()) input[this.messageField] = this.box.value;
      if (this.takesMessage && isBlank(input)) return;
      await this.send({ input, if_busy: ifBusy });
      this.forget(from);
    });
  }

  forget(thread) {
    this.unsent.delete(thread);
    if (thread !== this.thread) return;
    this.box.value = "";
    this.showForm();
  }
}
