// Hosts Perfetto's trace processor, which expects to be a browser's worker.
// Usage: node worker.js FOLDER < requests > replies
"use strict";

const { readFileSync } = require("node:fs");
const { basename, join } = require("node:path");

const folder = process.argv[2];
const load = (url) => readFileSync(join(folder, basename(url)));

// The engine fetches its WebAssembly this way; here it comes from the folder.
class FileRequest {
  open(_method, url) {
    this.response = load(url);
  }

  send() {}
}

Object.assign(globalThis, {
  self: globalThis,
  location: { href: "file:///worker.js" },
  WorkerGlobalScope: class {},
  XMLHttpRequest: FileRequest,
});
// Standard output is for replies alone.
console.log = console.error;

// With `process` in sight, the engine would take its path for Node, which this build lacks.
Function("process", load("engine_bundle.js").toString())();

setTimeout(() => {
  // A reply is a view of the engine's memory, so it is copied before the engine goes on.
  const channel = { postMessage: (reply) => process.stdout.write(Buffer.from(reply)) };
  globalThis.onmessage({ data: channel });
  channel.onmessage({ data: Uint8Array.from(readFileSync(0)) });
});
