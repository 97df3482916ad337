// Fetches a URL and prints it as readable text, a part at a time.
import { convert } from "npm:html-to-text@10";

const { url, start = 0, max_chars = 12000, links = false } = args;

const response = await fetch(/^https?:\/\//i.test(url) ? url : `https://${url}`);
if (!response.ok) throw new Error(`${response.url} answered ${response.status} ${response.statusText}.`);

const type = response.headers.get("content-type") ?? "text/plain";
if (!/^text\/|^application\/([\w.-]+\+)?(json|xml|javascript)\b/i.test(type)) {
  throw new Error(`${response.url} is ${type}, not text.`);
}

const bytes = await response.bytes();
const isHtml = /html/i.test(type);
const head = isHtml ? new TextDecoder("latin1").decode(bytes.subarray(0, 1024)) : "";
const charset = `${type} ${head}`.match(/charset=["']?([\w-]+)/i)?.[1];
const body = new TextDecoder(charset ?? "utf-8").decode(bytes);

function readable(html: string): string {
  const title = convert(html.match(/<title[^>]*>([^<]*)/i)?.[1] ?? "", { wordwrap: false });
  const absolute = (href: string) => URL.parse(href, response.url)?.href ?? href;
  const skipped = ["title", "nav", "footer", "script", "style", "noscript", "template", "svg", "img"];
  const text = convert(html, {
    wordwrap: false,
    selectors: [
      ...skipped.map((selector) => ({ selector, format: "skip" })),
      ...["h1", "h2", "h3", "h4", "h5", "h6"].map((selector) => ({ selector, options: { uppercase: false } })),
      { selector: "a", options: { ignoreHref: !links, pathRewrite: absolute } },
      { selector: "tr", format: "block", options: { leadingLineBreaks: 1, trailingLineBreaks: 1 } },
      { selector: "td", format: "inlineSurround", options: { suffix: " | " } },
      { selector: "th", format: "inlineSurround", options: { suffix: " | " } },
    ],
  });
  return `${title}\n\n${text}`.replace(/ \|\s*$/gm, "").replace(/\n{3,}/g, "\n\n").trim();
}

const text = isHtml ? readable(body) : body;
const end = start + max_chars;
console.log(text.slice(start, end));
if (end < text.length) console.log(`\n[${text.length - end} more characters: run again with start=${end}]`);
