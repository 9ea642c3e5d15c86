// Calls to the server. Addresses are relative, so that the page works wherever it is mounted.

const token = new URLSearchParams(location.search).get("token");
const threadPath = (thread, rest) => `threads/${encodeURIComponent(thread)}/${rest}`;
const inspectorPath = (what, thread) => `inspector/${what}/${encodeURIComponent(thread)}`;
const threadLink = (thread) => `#thread=${encodeURIComponent(thread)}`;
const withQuery = (path, query) => `${path}?${new URLSearchParams(query)}`;

/** For links and event streams, which cannot send a header. */
const addressOf = (path, query = {}) => withQuery(path, token ? { ...query, token } : query);

/** `type` is the name of the server's error, such as "PauseClosedError". */
class Refusal extends Error {
  constructor({ type, message }) {
    super(message);
    this.type = type;
  }
}

/** A GET, or with a body a POST. It throws a Refusal with the server's message. */
async function request(path, body) {
  const headers = { "content-type": "application/json" };
  if (token) headers.authorization = `Bearer ${token}`;
  const options = body ? { headers, method: "POST", body: JSON.stringify(body) } : { headers };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const text = await response.text();
  if (response.ok) return parse(text);
  if (text.startsWith('{"error"')) throw new Refusal(parse(text).error);
  throw new Error(`${response.status}: ${text.slice(0, 200)}`);
}

/** Do `work` with `controls` switched off, and put what went wrong into `notice`. */
async function attempt(controls, notice, work) {
  for (const control of controls) control.disabled = true;
  fill(notice);
  try {
    await work();
  } catch (error) {
    fill(notice, error.message);
  } finally {
    for (const control of controls) control.disabled = false;
  }
}

const noticeView = () => h("p.notice.text", { role: "alert" });
