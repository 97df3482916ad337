// `fetch`, `state`, `tools` and `progress`, sent to the gateway's socket.
// A convenience only: the process has no other network.
"use strict";

// Deno wants a permitted authority even for a socket. A name would make it try DNS.
const AUTHORITY = "http://127.0.0.254:2/";
const METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const REDIRECTS = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 20;
const BODY_HEADERS = ["content-encoding", "content-language", "content-location", "content-type", "content-length"];
const ORIGIN_HEADERS = ["authorization", "proxy-authorization", "cookie"];
// Each message in flight takes one of the process's few file descriptors, so further ones wait their turn.
const FETCHES_AT_ONCE = 100;
const STATE_CALLS_AT_ONCE = 16;
const TOOL_CALLS_AT_ONCE = 8;
const PROGRESS_CHARS = 250;

/** A decimal with more digits than a number holds. It calculates as the nearest number, and prints as it was given. */
class LongDecimal extends Number {
  #digits;

  constructor(digits) {
    super(digits);
    this.#digits = digits;
  }

  toString() {
    return this.#digits;
  }

  toJSON() {
    return JSON.rawJSON(this.#digits);
  }

  [Symbol.for("Deno.customInspect")]() {
    return this.#digits;
  }
}

/** Returns the value of a number in JSON, without losing a digit. */
function exactNumber(source) {
  const number = Number(source);
  if (/^-?\d+$/.test(source)) return Number.isSafeInteger(number) ? number : BigInt(source);
  const significant = (text) => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
  return significant(source) === significant(String(number)) ? number : new LongDecimal(source);
}

function parseExactly(text) {
  // A reviver makes parsing ten times slower, and a number holds any 15 digits.
  const losesDigits = ([digits]) => String(Number(digits)) !== digits || Number(digits) > Number.MAX_SAFE_INTEGER;
  if (!text.matchAll(/(?<![\w."])[\d.]{16,}/g).some(losesDigits)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) => {
    return typeof value === "number" && source.length > 15 ? exactNumber(source) : value;
  });
}

/** Returns a function that runs tasks in the order given, at most `size` at a time. */
function queue(size) {
  const waiting = new Set();
  let running = 0;
  return async function enqueue(task) {
    if (running < size) running++;
    else await new Promise((resume) => waiting.add(resume));
    try {
      return await task();
    } finally {
      const [next] = waiting;
      if (waiting.delete(next)) next();
      else running--;
    }
  };
}

/** Returns the next request after a redirect, by the rules of the Fetch standard. */
function follow(hop, status, location) {
  const url = new URL(location, hop.url);
  const next = { ...hop, url: url.href, headers: new Headers(hop.headers) };
  if ((status === 303 && hop.method !== "HEAD") || (status < 303 && hop.method === "POST")) {
    next.method = "GET";
    next.body = null;
    for (const name of BODY_HEADERS) next.headers.delete(name);
  }
  if (url.origin !== new URL(hop.url).origin) {
    for (const name of ORIGIN_HEADERS) next.headers.delete(name);
  }
  next.headers.set("tendril-redirected", "1");
  return next;
}

function withOrigin(response, url, redirected) {
  const clone = () => withOrigin(Response.prototype.clone.call(response), url, redirected);
  return Object.defineProperties(response, {
    url: { value: url },
    redirected: { value: redirected },
    clone: { value: clone },
  });
}

/** Returns the globals that speak to the gateway. */
function connect(sockets) {
  const nativeFetch = globalThis.fetch;
  let client;
  const fetchQueue = queue(FETCHES_AT_ONCE);
  const stateQueue = queue(STATE_CALLS_AT_ONCE);
  const toolQueue = queue(TOOL_CALLS_AT_ONCE);

  async function send(init) {
    client ??= Deno.createHttpClient({ proxy: { transport: "unix", path: `${sockets}/http` } });
    const response = await nativeFetch(AUTHORITY, { ...init, client, redirect: "manual" });
    const refusal = response.headers.get("tendril-refusal");
    if (refusal !== null) throw new TypeError(await response.text() || decodeURIComponent(refusal));
    return response;
  }

  function sendHop(hop, signal) {
    const headers = new Headers(hop.headers);
    headers.set("tendril-url", hop.url);
    headers.set("tendril-method", hop.method);
    const method = METHODS.includes(hop.method) ? hop.method : "POST";
    return fetchQueue(() => send({ method, headers, body: hop.body, signal }));
  }

  async function ask(enqueue, message) {
    // Made now, because the caller may change its objects while the message waits.
    const init = { method: "POST", headers: { "tendril-call": "1" }, body: JSON.stringify(message) };
    return await enqueue(async () => (await send(init)).text());
  }

  async function fetch(input, init) {
    // Only the gateway knows the URL behind a placeholder, and so it follows the redirects too.
    const isSecret = typeof input === "string" && input.startsWith("{{secret:");
    const request = new Request(isSecret ? AUTHORITY : input, init);
    if (!/^https?:/.test(request.url)) return nativeFetch(request);
    const { method, signal, redirect } = request;
    signal.throwIfAborted();
    // The body is kept whole, because a redirect may need it again.
    const body = request.body && await request.arrayBuffer();
    let hop = { url: isSecret ? input : request.url, method, headers: new Headers(request.headers), body };
    if (redirect === "follow") hop.headers.set("tendril-follow", "1");
    for (let count = 0; count <= MAX_REDIRECTS; count++) {
      [hop.url] = hop.url.split("#");
      const response = await sendHop(hop, signal);
      const location = REDIRECTS.includes(response.status) ? response.headers.get("location") : null;
      if (location === null || redirect === "manual") {
        return withOrigin(response, hop.url, count > 0 || response.headers.has("tendril-redirected"));
      }
      await response.body?.cancel();
      if (redirect === "error") throw new TypeError(`${hop.url} redirected, and the redirect mode is "error".`);
      hop = follow(hop, response.status, location);
    }
    throw new TypeError(`${hop.url} redirected more than ${MAX_REDIRECTS} times.`);
  }

  async function get(key) {
    const text = await ask(stateQueue, { key: String(key) });
    return text ? parseExactly(text) : undefined;
  }

  async function set(key, value) {
    await ask(stateQueue, { key: String(key), value: JSON.stringify(value) ?? null });
  }

  async function call(name, args) {
    const output = await ask(toolQueue, { tool: name ?? null, args: args ?? {} });
    try {
      return parseExactly(output);
    } catch {
      // The line break is the one that `console.log` added.
      return output.replace(/\n$/, "");
    }
  }

  async function progress(text) {
    await ask(stateQueue, { progress: String(text).slice(0, PROGRESS_CHARS).toWellFormed() });
  }

  return { fetch, state: { get, set }, tools: { call }, progress };
}

// What entry.js gets.
({ connect, parseExactly });
