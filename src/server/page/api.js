// The server's HTTP interface. Paths are relative, so that the page also works under a proxy's prefix.

const dialog = document.getElementById("key-dialog");
const keyInput = document.getElementById("key");

// Resolves to whether a key was given.
function askForKey(wasRefused) {
  document.getElementById("key-reason").textContent = wasRefused
    ? "The server refused that key. Try another."
    : "This server needs a key. It is kept until you close this tab.";
  keyInput.value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const closed = () => {
      if (dialog.returnValue) sessionStorage.setItem("key", keyInput.value.trim());
      resolve(dialog.returnValue !== "");
    };
    dialog.addEventListener("close", closed, { once: true });
  });
}

async function request(path, options = {}) {
  for (;;) {
    const key = sessionStorage.getItem("key");
    const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
    const response = await fetch(path, { ...options, headers }).catch((error) => {
      throw new Error("The server cannot be reached.", { cause: error });
    });
    if (response.ok) return response;
    if (response.status === 401 && (await askForKey(key !== null))) continue;
    const body = await response.json().catch(() => null);
    throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
  }
}

export async function modelName() {
  const models = await (await request("v1/models")).json();
  return models.data[0].id;
}

// Yields the chunks of a reply. Throws if it fails or breaks off.
export async function* streamReply(messages, signal) {
  const body = JSON.stringify({ messages, stream: true, timings_per_token: true });
  const response = await request("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection closed before the reply was finished.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
