// `fetch` and `state`, sent to the gateway's socket. A convenience only: the process has no other network to use.

const nativeFetch = globalThis.fetch;
// Deno wants a permitted authority even for a socket. A name would make it try DNS.
const AUTHORITY = "http://127.0.0.254:2/";
const REDIRECTS = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 20;
const BODY_HEADERS = ["content-encoding", "content-language", "content-location", "content-type", "content-length"];
const ORIGIN_HEADERS = ["authorization", "proxy-authorization", "cookie"];

interface Hop {
  url: URL;
  method: string;
  headers: Headers;
  body: ArrayBuffer | null;
}

let client: Deno.HttpClient | undefined;

async function send(sockets: string, init: RequestInit): Promise<Response> {
  client ??= Deno.createHttpClient({ proxy: { transport: "unix", path: `${sockets}/http` } });
  const response = await nativeFetch(AUTHORITY, { ...init, client, redirect: "manual" });
  if (response.headers.has("tendril-refusal")) throw new TypeError(await response.text());
  return response;
}

/** The next request after a redirect, by the rules of the Fetch standard. */
function follow(hop: Hop, status: number, location: string): Hop {
  const next = { ...hop, url: new URL(location, hop.url), headers: new Headers(hop.headers) };
  if (status === 303 ? hop.method !== "HEAD" : status < 303 && hop.method === "POST") {
    Object.assign(next, { method: "GET", body: null });
    for (const name of BODY_HEADERS) next.headers.delete(name);
  }
  if (next.url.origin !== hop.url.origin) {
    for (const name of ORIGIN_HEADERS) next.headers.delete(name);
  }
  next.headers.set("tendril-redirected", "1");
  return next;
}

function withOrigin(response: Response, url: string, redirected: boolean): Response {
  const clone = () => withOrigin(Response.prototype.clone.call(response), url, redirected);
  return Object.defineProperties(response, {
    url: { value: url },
    redirected: { value: redirected },
    clone: { value: clone },
  });
}

export function gatewayFetch(sockets: string): typeof fetch {
  return async function fetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
    const request = new Request(input, init);
    if (!/^https?:/.test(request.url)) return nativeFetch(request);
    const { method, signal, redirect } = request;
    signal.throwIfAborted();
    // The body is kept whole, because a redirect may need it again.
    const body = request.body && await request.arrayBuffer();
    let hop: Hop = { url: new URL(request.url), method, headers: new Headers(request.headers), body };
    for (let count = 0; count <= MAX_REDIRECTS; count++) {
      hop.url.hash = "";
      hop.headers.set("tendril-url", hop.url.href);
      const response = await send(sockets, { method: hop.method, headers: hop.headers, body: hop.body, signal });
      const location = REDIRECTS.includes(response.status) ? response.headers.get("location") : null;
      if (location === null || redirect === "manual") return withOrigin(response, hop.url.href, count > 0);
      await response.body?.cancel();
      if (redirect === "error") throw new TypeError(`${hop.url.host} redirected, and the redirect mode is "error".`);
      hop = follow(hop, response.status, location);
    }
    throw new TypeError(`${hop.url.host} redirected more than ${MAX_REDIRECTS} times.`);
  };
}

export function gatewayState(sockets: string) {
  async function ask(message: object): Promise<string> {
    const init = { method: "POST", headers: { "tendril-state": "1" }, body: JSON.stringify(message) };
    return await (await send(sockets, init)).text();
  }
  return {
    async get(key: string): Promise<unknown> {
      const text = await ask({ key: String(key) });
      return text ? JSON.parse(text) : undefined;
    },
    async set(key: string, value: unknown): Promise<void> {
      await ask({ key: String(key), value: JSON.stringify(value) ?? null });
    },
  };
}
