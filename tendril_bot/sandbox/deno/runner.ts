// The entry module of every sandbox process: waits for one tool on stdin, and runs it.
// Tool code must never be the entry module, because Deno checks no permission on an entry module's static imports.

import { gatewayFetch, gatewayState } from "./fetch.ts";

interface Order {
  code: string;
  pins: string[];
  // Absent when the code is only to be linked.
  args?: unknown;
}

const [folder, sockets, warmth] = Deno.args;
const HALT = "halted before the first statement";

function moduleUrl(code: string, type = "application/typescript"): string {
  return URL.createObjectURL(new Blob([code], { type }));
}

/** Loads and links modules. The first one throws, so none of the others runs. */
async function link(specifiers: string[]): Promise<string> {
  const halt = moduleUrl(`throw ${JSON.stringify(HALT)};`, "text/javascript");
  const imports = [halt, ...specifiers].map((each) => `import ${JSON.stringify(each)};`);
  const thrown = await import(moduleUrl(imports.join("\n"), "text/javascript")).catch((error) => error);
  return thrown === HALT ? "" : String(thrown?.stack ?? thrown);
}

function readOrder(): Order {
  const decoder = new TextDecoder();
  const buffer = new Uint8Array(65536);
  let line = "";
  while (!line.endsWith("\n")) {
    const size = Deno.stdin.readSync(buffer);
    if (size === null) Deno.exit(0);
    line += decoder.decode(buffer.subarray(0, size));
  }
  return JSON.parse(line);
}

/** The address is computed, or Deno would parse the module at every start, needed or not. */
function load(name: string) {
  return import(new URL(name, import.meta.url).href);
}

async function adaptNode(): Promise<void> {
  (await load("node.ts")).adaptNode(sockets);
}

/** Pays now, while the model thinks, for what Deno loads on first use. */
async function warmUp(): Promise<void> {
  await adaptNode();
  await load("warm.cjs");
}

function toolUrl(code: string): string {
  // A shebang is only valid as the very first bytes, and the prefix must not move any line.
  const prefix = /import\.meta\.(main|url|dirname|filename)/.test(code) ? "Object.assign(import.meta,__meta);" : "";
  return moduleUrl(prefix + code.replace(/^\uFEFF?(#!.*)?/, ""));
}

Deno.chdir(folder);
// A tool sees what it would as a script in its folder, started with no arguments.
Object.defineProperty(Deno, "args", { value: [] });
Object.defineProperty(globalThis, "__meta", {
  get() {
    const url = Object.assign(new URL("file:///"), { pathname: `${folder.replaceAll("%", "%25")}/tool.ts` }).href;
    return { main: true, url, dirname: folder, filename: `${folder}/tool.ts` };
  },
});
for (const name of ["localStorage", "caches", "Worker"]) Reflect.deleteProperty(globalThis, name);
Object.assign(globalThis, { __workspace: folder, fetch: gatewayFetch(sockets), state: gatewayState(sockets) });
if (warmth === "warm") await warmUp();
if (warmth !== "cold") await import(moduleUrl("export const warm: boolean = true;"));
console.log(JSON.stringify(""));

while (true) {
  const order = readOrder();
  // Deno settles a version range on a version that it has already chosen, so choosing these first pins them all.
  // Each names a file that is not there, so the link fails once the choice is made, and loads nothing.
  if (order.pins.length) await link(order.pins);
  if (!("args" in order)) {
    console.log(JSON.stringify(await link([toolUrl(order.code)])));
    continue;
  }
  if (/npm:|jsr:|esm\.sh|["'`](node:)?(https?|worker_threads)["'`]/.test(order.code)) await adaptNode();
  if (order.code.includes("argv")) process.argv.length = 2;
  Object.assign(globalThis, { args: order.args });
  await import(toolUrl(order.code));
  break;
}
