import { modelName, streamReply } from "./api.js";
import { MarkdownView, element } from "./markdown.js";

const byId = (id) => document.getElementById(id);
const scroller = document.querySelector("main");
const input = byId("message");

let messages = [];
let running = null; // the AbortController of the reply being written

function showError(text) {
  byId("error").textContent = text;
  byId("error").hidden = !text;
}

function setInput(text) {
  input.value = text;
  fitInput();
}

function fitInput() {
  input.style.height = "auto";
  input.style.height = `${input.scrollHeight}px`;
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = running !== null;
  byId("stop").hidden = running === null;
}

class Reply {
  node = byId("reply").content.firstElementChild.cloneNode(true);
  reasoning = new MarkdownView(this.node.querySelector(".reasoning"));
  content = new MarkdownView(this.node.querySelector(".content"));
  #timings = null;
  #note = "";
  #frame = 0;

  constructor() {
    this.node.ariaBusy = "true";
  }

  add(chunk) {
    const choice = chunk.choices?.[0];
    this.reasoning.add(choice?.delta?.reasoning_content ?? "");
    this.content.add(choice?.delta?.content ?? "");
    this.#timings = chunk.timings ?? this.#timings;
    if (choice?.finish_reason === "length") this.#note = "cut off at the limit of tokens";
    // Tokens can come faster than frames.
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  finish(note) {
    this.#note ||= note;
    this.node.ariaBusy = "false";
    cancelAnimationFrame(this.#frame);
    this.#draw();
  }

  #draw() {
    this.#frame = 0;
    const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    this.reasoning.draw();
    this.content.draw();
    const isThinking = this.node.ariaBusy === "true" && !this.content.text;
    this.node.querySelector("details").hidden = !this.reasoning.text;
    this.node.querySelector("summary").textContent = isThinking ? "Thinking…" : "Reasoning";
    const { predicted_n: tokens, predicted_per_second: speed } = this.#timings ?? {};
    const facts = [tokens > 0 && `${tokens} token${tokens > 1 ? "s" : ""}`, speed > 0 && `${speed.toFixed(1)} tokens/s`];
    this.node.querySelector(".status").textContent = [...facts, this.#note].filter(Boolean).join(" · ");
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  }
}

async function send(text) {
  const conversation = messages;
  const question = { role: "user", content: text };
  const bubble = element("article", [text], { className: "user" });
  const reply = new Reply();
  const controller = new AbortController();
  showError("");
  setInput("");
  setRunning(controller);
  byId("log").append(bubble, reply.node);
  scroller.scrollTop = scroller.scrollHeight;
  try {
    for await (const chunk of streamReply([...conversation, question], controller.signal)) reply.add(chunk);
    reply.finish("");
  } catch (error) {
    if (!controller.signal.aborted) showError(error.message);
    reply.finish(controller.signal.aborted ? "stopped" : "unfinished");
  }
  setRunning(null);
  if (reply.content.text || reply.reasoning.text) {
    conversation.push(question, { role: "assistant", content: reply.content.text });
  } else if (conversation === messages) {
    // The message goes back to where it can be changed and sent again.
    bubble.remove();
    reply.node.remove();
    setInput(input.value ? `${text}\n${input.value}` : text);
  }
}

async function copyCode(button) {
  const code = button.closest(".code").querySelector("code");
  // Browsers give no clipboard to a page that came over plain HTTP from another machine.
  if (!navigator.clipboard) return getSelection().selectAllChildren(code);
  await navigator.clipboard.writeText(code.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!running && input.value.trim()) send(input.value);
});

input.addEventListener("input", fitInput);
input.addEventListener("keydown", (event) => {
  // A touch keyboard has no Shift-Enter, so there Enter starts a line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});

byId("stop").addEventListener("click", () => {
  running?.abort();
  input.focus();
});

byId("new-chat").addEventListener("click", () => {
  running?.abort();
  messages = [];
  byId("log").replaceChildren();
  showError("");
  input.focus();
});

byId("log").addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copyCode(target).catch((error) => showError(error.message));
});

modelName().then(
  (name) => (byId("model").textContent = name),
  (error) => showError(error.message),
);
