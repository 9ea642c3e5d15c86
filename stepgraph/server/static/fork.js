// Forking a thread at a step, as it was or with another message or state.

/** `go(thread)` opens the fork. What goes wrong with a plain fork is said in `notice`. */
function forkButtons(thread, step, go, notice) {
  // A child graph's checkpoint is only a part of its parent's step.
  if (step.id === undefined || step.where) return null;
  const fork = async () => go((await request(threadPath(thread, "fork"), { at: step.id })).thread);
  const change = async () => {
    const editable = await request(withQuery(inspectorPath("fork", thread), { at: step.id }));
    forkDialog(thread, step.id, editable, go);
  };
  const button = (label, work) => h("button", { onclick: (event) => attempt([event.target], notice, work) }, label);
  return [button("Fork from here", fork), button("Edit and fork", change)];
}

function forkDialog(thread, at, { message, values, form }, go) {
  const box = message === null ? null : textBox("The user's message", message);
  const fields = inputFor("State", values, form);
  const before = fields.read();
  const notice = noticeView();

  async function fork() {
    const changed = Object.entries(fields.read()).filter(
      ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]),
    );
    const body = { at, fields: Object.fromEntries(changed) };
    if (box && box.value !== message) body.message = box.value;
    const made = await request(inspectorPath("fork", thread), body);
    dialog.close();
    go(made.thread);
  }

  const dialog = h(
    "dialog.stack.own-keys",
    { "aria-label": "Edit and fork", onclose: () => dialog.remove() },
    h("p.title", `Fork at checkpoint ${at}`),
    box &&
      h(
        "div.field",
        h("b", "The user's message"),
        h("small.muted", "If you change it, the fork starts at the beginning of this turn."),
        box,
      ),
    isBlank(form.properties) ? h("p.muted", "The state has no other field that can be changed here.") : fields.element,
    notice,
    h(
      "div.line",
      h("button.primary", { onclick: (event) => attempt([event.target], notice, fork) }, "Fork"),
      h("button", { onclick: () => dialog.close() }, "Back"),
    ),
  );
  document.body.appendChild(dialog).showModal();
}
