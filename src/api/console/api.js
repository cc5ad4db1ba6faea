// Calls to the API. The token lasts as long as the tab, and travels only in a header, which no other
// site can make the browser send.

const PATIENCE_MS = 60_000;

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

/** A refusal by the server, or with no status, the lack of an answer. */
export class Problem extends Error {
  constructor(status, body = {}) {
    super(body.detail);
    Object.assign(this, { status, body });
  }
}

async function send(path, body) {
  const reply = await fetch(`../v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${token.get()}`, "content-type": "application/json" },
    body: JSON.stringify(body),
    cache: "no-store",
    redirect: "error",
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => Promise.reject(new Problem()));
  if (reply.ok) return reply;
  // A proxy's error page is no answer of the server's.
  throw await reply.json().then((problem) => new Problem(reply.status, problem), () => new Problem());
}

export const call = async (path, body) => (await send(path, body)).json();

/** Saves a reply as a file, of a type that no browser shows. */
export async function download(path, name) {
  const bytes = new Blob([await (await send(path)).blob()], { type: "application/octet-stream" });
  const href = URL.createObjectURL(bytes);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
}
