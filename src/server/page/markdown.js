// Markdown as DOM nodes. The text is a model's, so it never reaches an HTML parser, and nothing in it is loaded.

const MAX_DEPTH = 12;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})(.*)$/;
const HEADING = /^ {0,3}(#{1,6}) (.*)$/;
const RULE = /^ {0,3}([-*_]) *(?:\1 *){2,}$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const ALIGNMENT = /^:?-+:?$/;

// The bounds keep a text full of unclosed marks linear. Underscores count only at the edges of words.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>.{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]\n]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /(?<address>https?:\/\/[^\s<>"`]{0,2000}[\w/=#-])/,
    /(?<mark>\*\*\*|\*\*|~~|(?<!\w)__(?!\w+__[(.]))(?<marked>[^\s*](?:.{0,1000}?\S)??)\k<mark>(?!\*)/,
    /(?<![\w*])(?<single>[*_])(?<slanted>[^\s*_](?:.{0,1000}?[^\s*])??)\k<single>(?![\w*])/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gs",
);

export function element(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

function link(children, href) {
  return element("a", children, { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}

function span(match, depth, inLink) {
  const { escaped, code, label, target, address, mark, marked, slanted } = match.groups;
  if (escaped) return escaped;
  if (code) return element("code", [code.replace(/^ (.+) $/s, "$1")]);
  if (slanted) return element("em", inline(slanted, depth + 1, inLink));
  if (mark) {
    const node = element(mark === "~~" ? "del" : "strong", inline(marked, depth + 1, inLink));
    return mark === "***" ? element("em", [node]) : node;
  }
  // An image becomes a link, since loading it would tell its host what the model wrote.
  if (inLink || !/^https?:\/\//i.test(address ?? target)) return match[0];
  return address ? link([address], address) : link(label ? inline(label, depth + 1, true) : [target], target);
}

function inline(text, depth = 0, inLink = false) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(done, match.index), span(match, depth, inLink));
    done = match.index + match[0].length;
  }
  return [...nodes, text.slice(done)];
}

const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, width) => line.slice(Math.min(width, indentOf(line)));

function endOf(lines, start, goesOn) {
  let end = start;
  while (end < lines.length && goesOn(lines[end], end)) end++;
  return end;
}

// Each reader takes the lines and a position in them, and returns a node and the position after it, or nothing.

function codeBlock(lines, at) {
  const [, indent, fence, language] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return null;
  const closes = (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());
  const end = endOf(lines, at + 1, (line) => !closes(line) || indentOf(line) > indent.length + 3);
  const code = lines.slice(at + 1, end).map((line) => outdent(line, indent.length));
  const copy = element("button", ["Copy"], { type: "button", className: "copy" });
  const bar = element("div", [element("span", [language.trim().slice(0, 30)]), copy]);
  return [element("div", [bar, element("pre", [element("code", [code.join("\n")])])], { className: "code" }), end + 1];
}

function heading(lines, at) {
  const [, level, text] = HEADING.exec(lines[at]) ?? [];
  return level && [element(`h${level.length}`, inline(text)), at + 1];
}

function rule(lines, at) {
  return lines[at].length < 200 && RULE.test(lines[at]) && [element("hr"), at + 1];
}

function quote(lines, at, depth) {
  const end = endOf(lines, at, (line) => QUOTE.test(line));
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return end > at && [element("blockquote", blocks(inner, depth + 1)), end];
}

function list(lines, start, depth) {
  const first = ITEM.exec(lines[start]);
  if (!first) return null;
  const isNumbered = (item) => item[2].length > 1;
  const node = isNumbered(first) ? element("ol", [], { start: parseInt(first[2], 10) }) : element("ul");
  let at = start;
  for (let item = first; item && isNumbered(item) === isNumbered(first); item = ITEM.exec(lines[at] ?? "")) {
    const end = endOf(lines, at + 1, (line) => !line.trim() || indentOf(line) > item[1].length + 1);
    const rest = lines.slice(at + 1, end).map((line) => outdent(line, item[0].length));
    node.append(element("li", blocks([lines[at].slice(item[0].length), ...rest], depth + 1)));
    at = end;
  }
  return [node, at];
}

function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function startsTable(lines, at) {
  return lines[at].includes("|") && lines[at + 1]?.includes("|") && cells(lines[at + 1]).every((cell) => ALIGNMENT.test(cell));
}

function table(lines, at) {
  if (!startsTable(lines, at)) return null;
  const sides = cells(lines[at + 1]).map((cell) => (cell.endsWith(":") ? (cell[0] === ":" ? "center" : "right") : ""));
  const row = (line, tag) =>
    element("tr", cells(line).map((cell, column) => element(tag, inline(cell), { className: sides[column] ?? "" })));
  const end = endOf(lines, at + 2, (line) => line.includes("|"));
  const rows = [row(lines[at], "th"), ...lines.slice(at + 2, end).map((line) => row(line, "td"))];
  return [element("div", [element("table", rows)], { className: "table" }), end];
}

function paragraph(lines, at) {
  const interrupts = (line, index) =>
    [FENCE, HEADING, QUOTE, ITEM].some((start) => start.test(line)) || rule(lines, index) || startsTable(lines, index);
  const end = endOf(lines, at + 1, (line, index) => line.trim() && !interrupts(line, index));
  return [element("p", inline(lines.slice(at, end).join("\n"))), end];
}

function readBlock(lines, at, depth) {
  for (const read of depth < MAX_DEPTH ? [codeBlock, heading, rule, quote, list, table] : []) {
    const block = read(lines, at, depth);
    if (block) return block;
  }
  return paragraph(lines, at);
}

// Calls `found` with each block and the line it starts on.
function readBlocks(lines, depth, found) {
  for (let at = 0; (at = endOf(lines, at, (line) => !line.trim())) < lines.length; ) {
    const [node, end] = readBlock(lines, at, depth);
    found(node, at);
    at = end;
  }
}

function blocks(lines, depth) {
  const nodes = [];
  readBlocks(lines, depth, (node) => nodes.push(node));
  return nodes;
}

// Shows a growing text. Only its last two blocks can still change, so the others are left alone, with any selection.
export class MarkdownView {
  text = "";
  #parent;
  #openText = "";
  #openNodes = [];
  #isStale = false;

  constructor(parent) {
    this.#parent = parent;
  }

  add(text) {
    this.text += text;
    this.#openText += text.replaceAll("\r", "");
    this.#isStale ||= text !== "";
  }

  draw() {
    if (!this.#isStale) return;
    this.#isStale = false;
    const lines = this.#openText.split("\n");
    const found = [];
    readBlocks(lines, 0, (node, line) => found.push({ node, line }));
    for (const node of this.#openNodes) node.remove();
    for (const { node } of found) this.#parent.append(node);
    const open = found.slice(-2);
    this.#openNodes = open.map(({ node }) => node);
    this.#openText = lines.slice(open[0]?.line ?? 0).join("\n");
  }
}
