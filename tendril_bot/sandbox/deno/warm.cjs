// Importing any CommonJS module makes Deno load its CommonJS loader.
exports.stream = require("node:stream");
