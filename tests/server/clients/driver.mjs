// The real chat clients, worked by the tests: one JSON command a line on stdin, one JSON reply a line on stdout.
// Both clients get the same methods, and `view()` gives what a page would show in a form that is the same for both.

import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovals,
  lastAssistantMessageIsCompleteWithToolCalls as hasToolResults,
} from "ai";

const reply = console.log;
console.log = console.error = () => {};
const tick = () => new Promise((resolve) => setTimeout(resolve, 5));

/** A `fetch` that counts requests, and can break the connection or send a request twice. */
class Network {
  posts = 0;
  sendsTwice = false;
  cut = () => {};

  fetch = async (url, options) => {
    if (options.method === "POST") this.posts += 1;
    if (this.sendsTwice) await (await fetch(url, options)).text();
    const response = await fetch(url, options);
    if (!response.ok || !response.body) return response;
    const breakable = new TransformStream({
      start: (controller) => (this.cut = () => controller.error(new TypeError("network error"))),
    });
    return new Response(response.body.pipeThrough(breakable), response);
  };
}

class Client {
  network = new Network();
  pending = new Set();
  errors = [];
  warnings = [];

  constructor({ url, id, headers }) {
    Object.assign(this, { url, id, headers });
    console.warn = (text) => this.warnings.push(String(text));
  }

  begin(work) {
    const done = work.catch((error) => this.errors.push(error.message)).finally(() => this.pending.delete(done));
    this.pending.add(done);
  }

  async settled() {
    do await tick();
    while (this.pending.size || this.isBusy());
    return this.view();
  }

  async showing(text) {
    while (!JSON.stringify(this.view()).includes(text)) await tick();
    return this.view();
  }

  view() {
    return { lines: this.lines(), asks: this.asks(), errors: this.errors, warnings: this.warnings, posts: this.network.posts };
  }

  cut = () => this.network.cut();
  sendTwice = () => (this.network.sendsTwice = true);
  tellToStop = () => fetch(`${this.url}/${this.id}/stop`, { method: "POST", headers: this.headers });
}

class ChatState {
  status = "ready";
  messages = [];
  pushMessage = (message) => (this.messages = [...this.messages, structuredClone(message)]);
  popMessage = () => (this.messages = this.messages.slice(0, -1));
  replaceMessage = (at, message) => (this.messages = this.messages.with(at, structuredClone(message)));
  snapshot = (value) => structuredClone(value);
}

class Chat extends AbstractChat {}

class AiSdk extends Client {
  chat = new Chat({
    id: this.id,
    state: new ChatState(),
    transport: new DefaultChatTransport({ api: this.url, headers: this.headers, fetch: this.network.fetch }),
    sendAutomaticallyWhen: (chat) => hasApprovals(chat) || hasToolResults(chat),
    onError: (error) => this.errors.push(error.message),
  });

  isBusy = () => ["submitted", "streaming"].includes(this.chat.status);
  parts = () => this.chat.messages.flatMap((message) => message.parts.map((part) => ({ role: message.role, ...part })));
  send = (text, { files, ifBusy } = {}) => this.begin(this.chat.sendMessage({ text, files }, { body: { ifBusy } }));
  regenerate = () => this.begin(this.chat.regenerate());
  tryAgain = this.regenerate;
  edit = (at, text) => this.begin(this.chat.sendMessage({ text, messageId: this.chat.messages.filter((each) => each.role === "user")[at].id }));
  reconnect = () => this.begin(this.chat.resumeStream());

  async reload() {
    this.chat.messages = await (await fetch(`${this.url}/${this.id}`, { headers: this.headers })).json();
    this.reconnect();
  }

  async stop() {
    await this.chat.stop();
    await this.tellToStop();
  }

  async approve(approved) {
    const { approval } = this.parts().find((part) => part.state === "approval-requested");
    await this.chat.addToolApprovalResponse({ id: approval.id, approved });
    // The SDK sends by itself only for the last message.
    if (this.chat.lastMessage.role === "user") this.begin(this.chat.sendMessage());
  }

  answer(output) {
    const { toolCallId } = this.parts().find((part) => part.state === "input-available" && !part.providerExecuted);
    return this.chat.addToolOutput({ toolCallId, output });
  }

  asks() {
    const kindOf = (part) => (part.state === "approval-requested" ? "approval" : "question");
    const waits = (part) => part.state === "approval-requested" || (part.state === "input-available" && !part.providerExecuted);
    return this.parts().filter(waits).map(kindOf);
  }

  lines() {
    return this.parts().flatMap((part) => {
      if (part.type === "text") return [`${part.role}: ${part.text}`];
      if (part.type === "reasoning") return [`reasoning: ${part.text}`];
      if (part.type === "file") return [`file: ${part.mediaType}`];
      if (!part.toolCallId || part.type === "tool-question") return [];
      const call = `call: ${part.type.slice(5)} ${JSON.stringify(part.input)}`;
      if (part.state === "output-denied") return [call, "denied"];
      return part.state.startsWith("output") ? [call, `result: ${part.output ?? part.errorText}`] : [call];
    });
  }
}

class AgUi extends Client {
  agent = new HttpAgent({ url: this.url, threadId: this.id, headers: this.headers, fetch: this.network.fetch });
  tools = [];
  browserCalls = [];

  isBusy = () => false;
  offer = (tool) => this.tools.push(tool);
  reconnect = () => this.run();
  reload = () => this.run();

  run(parameters = {}) {
    const subscriber = {
      onRunErrorEvent: ({ event }) => void this.errors.push(event.message),
      onRunFinishedEvent: ({ pendingToolCallIds }) => void (this.browserCalls = pendingToolCallIds ?? []),
    };
    this.begin(this.agent.runAgent({ tools: this.tools, ...parameters }, subscriber));
  }

  send(text, { files = [], ifBusy } = {}) {
    const sourceOf = (file) => ({ type: "data", value: file.url.split(",")[1], mimeType: file.mediaType });
    const parts = [...files.map((file) => ({ type: "image", source: sourceOf(file) })), { type: "text", text }];
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content: files.length ? parts : text });
    // The client runs only once each interrupt is addressed.
    const resume = this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    this.run({ forwardedProps: ifBusy ? { ifBusy } : {}, resume });
  }

  rewindTo(at, text) {
    const message = this.agent.messages.filter((each) => each.role === "user").at(at);
    const before = this.agent.messages.slice(0, this.agent.messages.indexOf(message));
    this.agent.setMessages([...before, { ...message, content: text ?? message.content }]);
    this.run();
  }

  regenerate = () => this.rewindTo(-1);
  // A run that ends in an error leaves its interrupts pending in the client, so the answer is sent again.
  tryAgain = () => this.approve(true);
  edit = (at, text) => this.rewindTo(at, text);
  resolve = (payload) => this.run({ resume: [{ interruptId: this.agent.pendingInterrupts[0].id, status: "resolved", payload }] });
  approve = (approved) => this.resolve({ approved });

  answer(content) {
    if (this.agent.pendingInterrupts.length) return this.resolve(content);
    this.agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId: this.browserCalls[0], content });
    this.run();
  }

  async stop() {
    await this.tellToStop();
  }

  asks() {
    const kinds = { tool_call: "approval", input_required: "question" };
    return [...this.agent.pendingInterrupts.map(({ reason }) => kinds[reason]), ...this.browserCalls.map(() => "question")];
  }

  lines() {
    return this.agent.messages.flatMap(({ role, content, toolCalls = [] }) => {
      const parts = typeof content === "string" ? [{ text: content }] : (content ?? []);
      const line = (part) => (part.source ? `file: ${part.source.mimeType}` : `${role === "tool" ? "result" : role}: ${part.text}`);
      const calls = toolCalls.map((call) => `call: ${call.function.name} ${call.function.arguments}`);
      return [...parts.filter((part) => part.source || part.text).map(line), ...calls];
    });
  }
}

const clients = {};
for await (const line of createInterface({ input: process.stdin })) {
  const { name, method, args } = JSON.parse(line);
  try {
    if (method === "open") clients[name] = new { "ai-sdk": AiSdk, "ag-ui": AgUi }[args[0]](args[1]);
    const value = method === "open" ? null : await clients[name][method](...args);
    reply(JSON.stringify({ value: value ?? null }));
  } catch (error) {
    reply(JSON.stringify({ failure: error.stack }));
  }
}
process.exit();
