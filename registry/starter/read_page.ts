// Prints a URL, or an HTML file, as readable text, a part at a time, or saves it in the thread's folder.
import { isUtf8 } from "node:buffer";
import { getBOMEncoding, legacyHookDecode, normalizeEncoding } from "npm:@exodus/bytes@1/encoding.js";
import { convert } from "npm:html-to-text@10";
import { Parser } from "npm:htmlparser2@10";
import { parse, serialize } from "npm:parse5@8";

// Code gets the whole text, unless it asks for a part.
const { url, path, start = 0, max_chars = tools.isCalled ? Infinity : 12000, links = false, save = false } = args;
const notes = new Set<string>();
const leftOut = new Set<string>();
const TEXT_TYPE = /^text\/|^application\/([\w.-]+\+)?(json|x-ndjson|xml|yaml|javascript)\b/i;
const HEADINGS = ["h1", "h2", "h3", "h4", "h5", "h6"];
const SKIPPED = [
  ...["title", "script", "style", "noscript", "template", "rp", "datalist", "annotation", "annotation-xml"],
  ...["[hidden]", "input[type=hidden i]"],
  ...["display:none", "display: none", "visibility:hidden", "visibility: hidden"].map((rule) => `[style*="${rule}" i]`),
];
// What a reader sees and the text lacks, with the words that say so.
const LEFT_OUT = {
  img: "pictures",
  svg: "pictures",
  canvas: "pictures",
  video: "videos",
  iframe: "embedded pages",
  embed: "embedded files",
  object: "embedded files",
  ...(links ? {} : { nav: "navigation menus (pass links)" }),
};
// What stands between the parts of a formula.
const FORMULAS = {
  mfrac: ["/"],
  msup: ["^"],
  msub: ["_"],
  msubsup: ["_", "^"],
  munderover: ["_", "^"],
  mroot: ["^1/"],
};
// A browser gives each of these lines of its own, which html-to-text does not know.
const BLOCKS = [
  ...["caption", "dl", "dt", "dd", "figure", "figcaption", "details", "summary", "address", "fieldset"],
  ...["legend", "option", "hgroup", "menu", "center", "search", "dialog", "li"],
  ...["display:flex", "display: flex", "display:grid", "display: grid"].map((rule) => `[style*="${rule}" i] > span`),
];
// A longer cell lays out the page, and keeps its lines.
const MAX_CELL_CHARS = 500;
const MAX_COLSPAN = 50;
const PLAIN = "0123456789+-−=()";
const RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾";
const LOWERED = "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎";

/** Makes a formatter for <sup> or <sub>. It uses Unicode's small figures where it can, else `mark` and brackets. */
function smallText(figures: string, mark: string) {
  return (element, walk, builder) => {
    const [first, ...others] = element.children;
    const characters: string[] = [...(first?.data ?? "")];
    if (!first) return;
    if (!others.length && characters.length && characters.every((character) => PLAIN.includes(character))) {
      builder.addInline(characters.map((character) => figures[PLAIN.indexOf(character)]).join(""));
      return;
    }
    builder.addInline(`${mark}(`);
    walk(element.children, builder);
    builder.addInline(")");
  };
}

function tags(element, ...names: string[]) {
  return element.children.filter((child) => child.type === "tag" && (!names.length || names.includes(child.name)));
}

/** The rows of each group of rows that is being read, the innermost last. */
const groups: { text: string; colspan?: string; rowspan?: string }[][][] = [];

function tableCell(element, walk, builder): void {
  const row = groups.at(-1)?.at(-1) ?? [];
  builder.openBlock({ leadingLineBreaks: 0 });
  walk(element.children, builder);
  builder.closeBlock({
    trailingLineBreaks: 0,
    blockTransform(text: string) {
      row.push({ ...element.attribs, text: text.trim() });
      return "";
    },
  });
}

function tableRow(element, walk, builder): void {
  groups.at(-1)?.push([]);
  walk(tags(element), builder);
}

/** Gives each row a line, with an arrow in each place that a merged cell covers, so that columns stay in place. */
function rowGroup(element, walk, builder): void {
  groups.push([]);
  walk(tags(element), builder);
  const coveredUntil: number[] = [];
  groups.pop()!.forEach((row, number) => {
    const cells: string[] = [];
    const skipCovered = () => {
      while (coveredUntil[cells.length] > number) cells.push(merged("↑"));
    };
    for (const { text, colspan = "", rowspan = "" } of row) {
      skipCovered();
      const isLayout = row.length === 1 || text.length > MAX_CELL_CHARS;
      const line = isLayout ? text : text.replaceAll("|", "\\|").replace(/\s*\n\s*/g, " / ");
      const columns = Math.min(Math.max(parseInt(colspan) || 1, 1), MAX_COLSPAN);
      for (let column = 0; column < columns; column++) {
        coveredUntil[cells.length] = number + (rowspan === "0" ? Infinity : parseInt(rowspan) || 1);
        cells.push(column ? merged("←") : line);
      }
    }
    skipCovered();
    builder.openBlock();
    builder.addLiteral(cells.join(" | ").trimEnd());
    builder.closeBlock();
  });
}

function merged(arrow: "←" | "↑"): string {
  notes.add("In tables, ← and ↑ mark a cell that is merged with the one to its left or above it");
  return arrow;
}

function input({ attribs }, _walk, builder): void {
  if (/^(checkbox|radio)$/i.test(attribs.type)) builder.addInline("checked" in attribs ? "☒ " : "☐ ");
  else if (attribs.value && attribs.type !== "password") builder.addInline(`[${attribs.value}] `);
}

function formula(element, walk, builder): void {
  tags(element).forEach((part, index: number) => {
    const isGroup = tags(part).length > 0;
    builder.addInline(`${FORMULAS[element.name][index - 1] ?? ""}${isGroup ? "(" : ""}`);
    walk([part], builder);
    if (isGroup) builder.addInline(")");
  });
}

function omit(element, _walk, builder): void {
  leftOut.add(LEFT_OUT[element.name]);
  // A tick in a table of features is often a picture with a name.
  const name = element.name !== "nav" && (element.attribs.alt || element.attribs["aria-label"]);
  if (name) builder.addInline(`[${name}]`);
}

/** Numbers a list whose items do not simply count up. */
function orderedList(element, walk, builder, options): void {
  const items = tags(element, "li");
  const step = "reversed" in element.attribs ? -1 : 1;
  if (step > 0 && !items.some((item) => item.attribs.value)) {
    return builder.options.formatters.orderedList(element, walk, builder, options);
  }
  let number = Number(element.attribs.start ?? (step > 0 ? 1 : items.length)) - step;
  for (const item of items) {
    number = Number(item.attribs.value ?? number + step);
    item.children.unshift({ type: "text", data: `${number}. ` });
  }
  walk(items, builder);
}

function surround(selectors: string[], prefix: string, suffix: string) {
  return selectors.map((selector) => ({ selector, format: "inlineSurround", options: { prefix, suffix } }));
}

function readable(source: string, address: string): string {
  // parse5 mends unclosed and misplaced tags as a browser does. Unclosed <font>s would nest too deeply to walk.
  const html = serialize(parse(source.replace(/<\/?font\b[^<>]*>/gi, "")));
  const base = URL.parse(html.match(/<base [^<>]*href="([^"]*)/)?.[1] ?? "", address)?.href;
  const title = convert(html.match(/<title[^<>]*>([^<]*)/i)?.[1] ?? "", { wordwrap: false });
  const absolute = (href: string) => URL.parse(href, base)?.href ?? href;
  const ownLine = { leadingLineBreaks: 1, trailingLineBreaks: 1 };
  const text = convert(html, {
    wordwrap: false,
    limits: { maxInputLength: Infinity },
    formatters: {
      raised: smallText(RAISED, "^"),
      lowered: smallText(LOWERED, "_"),
      rowGroup,
      tableRow,
      tableCell,
      numbered: orderedList,
      input,
      formula,
      omit,
    },
    selectors: [
      ...SKIPPED.map((selector) => ({ selector, format: "skip" })),
      ...Object.keys(LEFT_OUT).map((selector) => ({ selector, format: "omit" })),
      ...Object.keys(FORMULAS).map((selector) => ({ selector, format: "formula" })),
      ...HEADINGS.map((selector) => ({ selector, options: { uppercase: false } })),
      ...BLOCKS.map((selector) => ({ selector, format: "block", options: ownLine })),
      ...["thead", "tbody", "tfoot"].map((selector) => ({ selector, format: "rowGroup" })),
      ...["td", "th"].map((selector) => ({ selector, format: "tableCell" })),
      ...surround(["button", "label", "textarea"], "", " "),
      ...surround(["del", "s", "strike", 'span[style*="line-through" i]'], "~~", "~~"),
      ...surround(["span[aria-checked=true]", "div[aria-checked=true]"], "☒ ", ""),
      ...surround(["span[aria-checked=false]", "div[aria-checked=false]"], "☐ ", ""),
      ...surround(["q"], "“", "”"),
      ...surround(["rt"], "(", ")"),
      ...surround(["msqrt"], "√(", ")"),
      ...surround(["option[selected]"], "", " (chosen)"),
      { selector: "table", format: "block" },
      { selector: "tr", format: "tableRow" },
      { selector: "ol", format: "numbered" },
      { selector: "input", format: "input" },
      { selector: "sup", format: "raised" },
      { selector: "sub", format: "lowered" },
      { selector: "a", options: { ignoreHref: !links, pathRewrite: absolute } },
    ],
  });
  return `${title}\n\n${text}`.replace(/\n{3,}/g, "\n\n").trim();
}

/** Returns the encoding of the first <meta> that names one. A browser obeys it however late it comes. */
function metaEncoding(source: string): string | null {
  let encoding: string | null = null;
  const parser = new Parser({
    onopentag(name, attributes) {
      if (name !== "meta") return;
      const isHeader = attributes["http-equiv"]?.toLowerCase() === "content-type";
      encoding = normalizeEncoding(attributes.charset ?? (isHeader ? charsetIn(attributes.content) : ""));
      if (encoding) parser.pause();
    },
  });
  parser.end(source);
  // A page in UTF-16 would not have been legible this far.
  return encoding?.startsWith("utf-16") ? "utf-8" : encoding;
}

function charsetIn(type = ""): string {
  return type.match(/charset\s*=\s*["']?([\w:.-]+)/i)?.[1] ?? "";
}

/** Takes the encoding from the byte-order mark, the header, the page itself or, as a browser does, a guess. */
async function encodingOf(bytes: Uint8Array, type: string): Promise<string> {
  const stated = getBOMEncoding(bytes) ?? normalizeEncoding(charsetIn(type));
  if (stated) return stated;
  const source = legacyHookDecode(bytes, "windows-1252");
  const declared = (/html/i.test(type) && metaEncoding(source)) ||
    normalizeEncoding(source.match(/^<\?xml[^>]*encoding=["']([\w-]+)/)?.[1] ?? "");
  if (declared || isUtf8(bytes)) return declared || "utf-8";

  const { analyse } = await import("npm:chardet@2");
  // Markup is ASCII and would drown the text. chardet gives 10 to what is merely possible.
  const lines = [...source.matchAll(/[^<>\n]+/g)].filter(([text]) => /[^\0-\x7f]/.test(text)).slice(0, 500);
  const sample = lines.flatMap((
    { 0: text, index },
  ) => [...bytes.subarray(index, index + Math.min(text.length, 2000)), 32]);
  const guess = analyse(Uint8Array.from(sample)).find((guess) => guess.confidence > 10);
  const encoding = normalizeEncoding(guess?.name ?? "") ?? "windows-1252";
  notes.add(`The page does not name its encoding, and was read as ${encoding}`);
  return encoding;
}

async function readText(response: Response): Promise<string> {
  const bytes = await response.bytes();
  const isMarkup = /^\W*<(!doctype html|html\b)/i.test(String.fromCharCode(...bytes.subarray(0, 512)));
  const type = response.headers.get("content-type") ?? (isMarkup ? "text/html" : "text/plain");
  if (!TEXT_TYPE.test(type)) {
    throw new Error(`${response.url} is ${type}, not text. Pass save, then use read_file or summarise_table.`);
  }
  const encoding = await encodingOf(bytes, type);
  const body = legacyHookDecode(bytes, encoding);
  if (body.includes("\uFFFD")) notes.add(`Some bytes are not ${encoding}, and show as \uFFFD`);
  return /html/i.test(type) ? readable(body, response.url) : body;
}

/** Moves a position on if it would cut a character, such as an emoji, in two. */
function boundary(text: string, position: number): number {
  return text.codePointAt(position - 1)! > 0xffff ? position + 1 : position;
}

function printPart(text: string): void {
  const end = boundary(text, start + max_chars);
  if (!text.trim()) console.log("[The page has no text. It may need JavaScript, which is not run.]");
  else if (start >= text.length) console.log(`[The text ends at character ${text.length}.]`);
  else console.log(text.slice(boundary(text, start), end));
  if (end < text.length) console.log(`\n[${text.length - end} more characters: run again with start=${end}]`);
  if (leftOut.size) notes.add(`Left out: ${[...leftOut].join(", ")}`);
  for (const note of notes) console.log(`[${note}]`);
}

/** Saves the body in a folder of its own, where it cannot replace a file that somebody attached. */
async function download(response: Response): Promise<void> {
  const name = new URL(response.url).pathname.split("/").at(-1)!.replace(/[^\w.-]+/g, "_").slice(-80);
  const folder = `downloads/${crypto.randomUUID().slice(0, 8)}`;
  const file = `${folder}/${name || "page"}`;
  await Deno.mkdir(folder, { recursive: true });
  await Deno.writeFile(file, await response.bytes());
  console.log(`Saved ${file}`);
}

if (!url === !path) throw new Error("Pass either url or path.");
const response = path
  ? new Response(await Deno.readFile(path), { headers: { "content-type": "text/html" } })
  : await fetch(/^https?:\/\//i.test(url) ? url : `https://${url}`);
if (!response.ok) throw new Error(`${response.url} answered ${response.status} ${response.statusText}.`);
if (save && url) await download(response);
else printPart(await readText(response));
