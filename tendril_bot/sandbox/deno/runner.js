// Waits for one tool on stdin, and runs it.
// These files are JavaScript, because Deno would compile TypeScript anew at every start.
"use strict";

const [folder, sockets, warmth] = Deno.args;
const HALT = "halted before the first statement";

function moduleUrl(code, type = "application/typescript") {
  return URL.createObjectURL(new Blob([code], { type }));
}

/** Loads and links modules, and returns the error if there is one. The first module throws, so none of them runs. */
async function link(specifiers) {
  const halt = moduleUrl(`throw ${JSON.stringify(HALT)};`, "text/javascript");
  const imports = [halt, ...specifiers].map((specifier) => `import ${JSON.stringify(specifier)};`);
  const thrown = await import(moduleUrl(imports.join("\n"), "text/javascript")).catch((error) => error);
  return thrown === HALT ? "" : String(thrown?.stack ?? thrown);
}

/** Reads `{ code, pins, adapters, args, isCalled }`. There are no `args` when the code is only to be linked. */
function readOrder() {
  const buffer = new Uint8Array(65536);
  const decoder = new TextDecoder();
  const pieces = [];
  while (!pieces.at(-1)?.endsWith("\n")) {
    const size = Deno.stdin.readSync(buffer);
    if (size === null) Deno.exit(0);
    pieces.push(decoder.decode(buffer.subarray(0, size)));
  }
  return JSON.parse(pieces.join(""));
}

function loadAdapters(names, base) {
  return Promise.all(names.map((name) => import(new URL(`adapters/${name}.js`, base).href)));
}

function toolUrl(code) {
  // A shebang is only valid as the very first bytes, and the prefix must not move any line.
  const prefix = /import\.meta\.(main|url|dirname|filename)/.test(code) ? "Object.assign(import.meta,__meta);" : "";
  return moduleUrl(prefix + code.replace(/^\uFEFF?(#!.*)?/, ""));
}

function setUpGlobals(connect) {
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
  globalThis.__workspace = folder;
  // Long integers arrive as bigints, and must be able to leave again.
  BigInt.prototype.toJSON = function () {
    return JSON.rawJSON(String(this));
  };
  Object.assign(globalThis, connect(sockets));
}

/** The functions are gateway.js's, and `base` is a URL in this folder. */
async function main({ connect, parseExactly }, base) {
  setUpGlobals(connect);

  // A process that was started ahead pays now, while the model writes, for what Deno loads on first use.
  if (warmth === "warm") {
    await loadAdapters(["http", "files"], base);
    await import(new URL("warm.cjs", base).href);
  }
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
    for (const adapter of await loadAdapters(order.adapters, base)) adapter.default({ folder, sockets });
    if (order.code.includes("argv")) process.argv.length = 2;
    globalThis.args = parseExactly(order.args);
    globalThis.tools.isCalled = order.isCalled;
    await import(toolUrl(order.code));
    break;
  }
}

// What entry.js gets.
main;
