// The AI SDK's chat client without a framework. With React, `useChat` takes the same options.

import { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";

const api = "agent/ai-sdk";
const [log, form, notice] = ["#log", "form", "#notice"].map((selector) => document.querySelector(selector));

// The chat's id is in the address, so a reload comes back to it.
location.hash ||= crypto.randomUUID();
const id = location.hash.slice(1);

/** Where the client keeps the chat. Each change redraws the page. */
const state = new Proxy(
  {
    status: "ready",
    messages: await (await fetch(`${api}/${id}`)).json(),
    pushMessage: (message) => (state.messages = [...state.messages, message]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (at, message) => (state.messages = state.messages.with(at, message)),
    snapshot: (value) => structuredClone(value),
  },
  { set: (target, key, value) => Reflect.set(target, key, value) && draw() },
);

class Chat extends AbstractChat {}

const chat = new Chat({
  id,
  state,
  transport: new DefaultChatTransport({ api }),
  sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
});

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function button(label, onclick) {
  return Object.assign(element("button", "", label), { onclick });
}

function toolView(part) {
  const view = element("div", "tool", element("code", "", `${part.type.slice(5)} ${JSON.stringify(part.input)}`));
  const answer = (approved) => chat.addToolApprovalResponse({ id: part.approval.id, approved });
  if (part.state !== "approval-requested") {
    const outcome = part.state === "output-denied" ? "Rejected." : (part.output ?? part.errorText ?? "Running…");
    view.append(element("p", "", outcome));
  } else if (part.approval.descriptor.mayAnswer) {
    view.append(element("p", "", button("Approve", () => answer(true)), button("Reject", () => answer(false))));
  } else {
    view.append(element("p", "", part.approval.requestReason));
  }
  return view;
}

function partView(part) {
  if (part.toolCallId) return toolView(part);
  return part.text ? element("p", part.type, part.text) : "";
}

function draw() {
  const isBusy = ["submitted", "streaming"].includes(state.status);
  log.replaceChildren(...state.messages.map(({ role, parts }) => element("div", role, ...parts.map(partView))));
  log.scrollTop = log.scrollHeight;
  notice.textContent = state.error?.message ?? "";
  form.stop.hidden = !isBusy;
  form.again.hidden = isBusy || !state.messages.length;
  return true;
}

form.onsubmit = (event) => {
  event.preventDefault();
  chat.sendMessage({ text: form.text.value }, { body: { ifBusy: "cancel" } });
  form.reset();
};
// `chat.stop()` would only hang up, which the server cannot tell from a lost connection.
form.stop.onclick = () => fetch(`${api}/${id}/stop`, { method: "POST" });
form.again.onclick = () => chat.regenerate();

draw();
chat.resumeStream();
