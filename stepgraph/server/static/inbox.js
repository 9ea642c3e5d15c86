// Open pauses as cards that a person can answer.

function jsonOrText(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

function argumentsFrom(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`The arguments are not valid JSON. ${error.message}`);
  }
}

// A choice with a `hint` asks for text first, and `answer` makes the answer from that text.
const RESPOND = { label: "Respond", hint: "The result, in place of running it", send: "Send result", answer: (text) => ({ decision: "respond", result: jsonOrText(text) }) };
const CHOICES = {
  approval: [
    { label: "Approve", primary: true, answer: () => ({ decision: "approve" }) },
    {
      label: "Edit", hint: "The arguments, as JSON", send: "Approve edited",
      start: (pause) => JSON.stringify(pause.value?.arguments ?? {}, null, 2),
      answer: (text) => ({ decision: "edit", arguments: argumentsFrom(text) }),
    },
    { label: "Reject", hint: "The reason, which the model is told", send: "Send rejection", answer: (reason) => ({ decision: "reject", reason }) },
    RESPOND,
  ],
  in_doubt: [
    { label: "Run again", answer: () => ({ decision: "run_again" }) },
    RESPOND,
    { label: "Give up", answer: () => ({ decision: "give_up" }) },
  ],
  question: [
    { label: "Answer", primary: true, hint: "Your answer", send: "Send answer", answer: (text) => text },
    { label: "Answer in JSON", hint: "Such as true, 3 or [1, 2]", send: "Send answer", answer: parse },
  ],
  breakpoint: [{ label: "Continue", primary: true, answer: () => null }],
};

/** `send(pause, answer)` gives the answer to the server. */
function pauseCard(pause, send, heading) {
  const [controls, notice] = [h("div.stack"), noticeView()];
  const submit = (choice, text) =>
    attempt(controls.querySelectorAll("button"), notice, async () => send(pause, choice.answer(text)));

  function offer() {
    const button = (choice) =>
      h(choice.primary ? "button.primary" : "button", { onclick: () => (choice.hint ? ask(choice) : submit(choice)) }, choice.label);
    fill(notice);
    fill(controls, h("div.line.wrap", CHOICES[pause.kind].map(button)));
  }

  function ask(choice) {
    const box = h("textarea", { placeholder: choice.hint, "aria-label": choice.hint, spellcheck: false });
    box.value = choice.start?.(pause) ?? "";
    box.rows = Math.min(12, Math.max(2, box.value.split("\n").length));
    const confirm = h("button.primary", { onclick: () => submit(choice, box.value) }, choice.send);
    fill(controls, box, h("div.line", confirm, h("button", { onclick: offer }, "Back")));
    box.focus();
  }

  offer();
  return pauseView(pause, heading, controls, notice);
}

/** A card stays as it is while its pause is open, so that a refresh never wipes what is being typed. */
class PauseList {
  constructor(send, headingOf = () => null) {
    this.element = h("div.stack");
    this.cards = new Map();
    this.make = (pause) => pauseCard(pause, send, headingOf(pause));
  }

  show(pauses) {
    const open = new Set(pauses.map((pause) => pause.id));
    for (const [id, card] of this.cards) {
      if (open.has(id)) continue;
      card.remove();
      this.cards.delete(id);
    }
    for (const pause of pauses.filter((each) => !this.cards.has(each.id))) {
      this.cards.set(pause.id, this.element.appendChild(this.make(pause)));
    }
  }
}
