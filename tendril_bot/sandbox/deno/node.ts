// Fits Node's modules, and so the npm packages built on them, to the sandbox.

import http from "node:http";
import https from "node:https";
import net from "node:net";
import threads from "node:worker_threads";

export function adaptNode(sockets: string): void {
  // Both speak plain HTTP to the gateway, which tells the scheme by the socket and does the TLS itself.
  http.Agent.prototype.createConnection = () => net.connect({ path: `${sockets}/http` });
  https.Agent.prototype.createConnection = () => net.connect({ path: `${sockets}/https` });
  // A worker reserves more address space than the memory limit leaves, which would crash the process.
  Reflect.set(threads, "Worker", function Worker() {
    throw new Error("A tool cannot start worker threads. Use the package's synchronous functions.");
  });
}
