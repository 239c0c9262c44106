// Requests to the server that served the page. Paths are relative, for the sake of proxies.
import { byId } from "./dom.js";

let key = sessionStorage.getItem("key");
let asking = null;

function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    if (key) byId("key-title").textContent = "That key was refused. Try another";
    dialog.onclose = () => {
      key = byId("key").value.trim();
      byId("key").value = "";
      sessionStorage.setItem("key", key);
      asking = null;
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

// Resolves to a good response, or rejects with the server's own message.
export async function request(path, options = {}) {
  for (;;) {
    const sent = key;
    const headers = { ...options.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(path, { ...options, headers });
    if (response.ok) return response;
    const body = await response.json().catch(() => null);
    const { status } = response;
    if (status !== 401) throw Object.assign(new Error(body?.error?.message ?? `HTTP ${status}`), { status });
    if (sent === key) await askForKey();
  }
}

export const getJson = async (path) => (await request(path)).json();

// Yields each chunk of a chat completion. A stream that fails or breaks off throws.
export async function* streamChat(body, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (pending + piece.value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((text) => text.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the reply was complete.");
}
