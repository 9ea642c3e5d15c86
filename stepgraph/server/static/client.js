// Calls to the server. Addresses are relative, so that the page works wherever it is mounted.

const token = new URLSearchParams(location.search).get("token");
const threadPath = (thread, rest) => `threads/${encodeURIComponent(thread)}/${rest}`;
const inspectorPath = (what, thread) => `inspector/${what}/${encodeURIComponent(thread)}`;

/** For links and event streams, which cannot send a header. */
const addressOf = (path, query = {}) => `${path}?${new URLSearchParams(token ? { ...query, token } : query)}`;

/** A GET, or with a body a POST. It throws the server's message. */
async function request(path, body) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const text = await response.text();
  if (response.ok) return parse(text);
  throw new Error(text.startsWith('{"error"') ? parse(text).error.message : `${response.status}: ${text.slice(0, 200)}`);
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
