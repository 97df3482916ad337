// Points node:http and node:https, and so the npm clients built on them, at the gateway's sockets.

import http from "node:http";
import https from "node:https";
import net from "node:net";

export function routeAgents(sockets: string): void {
  // Both speak plain HTTP to the gateway, which tells the scheme by the socket and does the TLS itself.
  http.Agent.prototype.createConnection = () => net.connect({ path: `${sockets}/http` });
  https.Agent.prototype.createConnection = () => net.connect({ path: `${sockets}/https` });
}
