// Runs a Node handler: `node node.cjs SOCKET [SOURCE]`, where both are descriptors.
// It speaks Lambda's Runtime API on an inherited socket, and needs only Node 16.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { inspect } = require("node:util");

const MAX_MESSAGE_CHARS = 16384;
const MAX_FRAMES = 64;
const NEXT = "GET /2018-06-01/runtime/invocation/next HTTP/1.1\r\n\r\n";
const NEEDS_IMPORT = ["ERR_REQUIRE_ESM", "ERR_REQUIRE_ASYNC_MODULE"];
const env = { ...process.env };
const exit = process.exit.bind(process); // A handler's libraries may replace it.

class Daemon {
  constructor(descriptor) {
    this.socket = new net.Socket({ fd: descriptor });
    this.waiting = [];
    this.chunks = [];
    this.size = 0;
    this.headers = null;
    this.socket.on("data", (chunk) => this.take(chunk));
    this.socket.on("error", () => exit(0)).on("close", () => exit(0));
    this.socket.unref(); // While the handler runs, only its own work keeps the event loop going.
  }

  next() {
    return this.send(NEXT);
  }

  post(place, body) {
    const head = `POST /2018-06-01/runtime/${place} HTTP/1.1`;
    return this.send(`${head}\r\nContent-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
  }

  // Asks for the next invocation in the same write, which spares the daemon a wake-up.
  answer(place, body) {
    this.socket.cork();
    this.post(place, body);
    const next = this.next();
    this.socket.uncork();
    return next;
  }

  send(text) {
    this.socket.ref().write(text);
    return new Promise((resolve) => this.waiting.push(resolve));
  }

  take(chunk) {
    this.chunks.push(chunk);
    this.size += chunk.length;
    while (this.headers || this.readHead()) {
      const { headers } = this;
      const length = Number(headers["Content-Length"]);
      if (this.size < length) return;
      this.headers = null;
      this.waiting.shift()({ headers, body: this.cut(length) });
      if (!this.waiting.length) this.socket.unref();
    }
  }

  readHead() {
    const end = Buffer.concat(this.chunks).indexOf("\r\n\r\n");
    if (end < 0) return false;
    const lines = this.cut(end + 4).matchAll(/\r\n([\w-]+): ([^\r]*)/g);
    this.headers = Object.fromEntries(Array.from(lines, (found) => found.slice(1)));
    return true;
  }

  cut(length) {
    const all = Buffer.concat(this.chunks);
    this.chunks = [all.subarray(length)];
    this.size -= length;
    return all.toString("utf8", 0, length);
  }
}

// One of Lambda's own errors.
function fault(name, message, cause) {
  return Object.assign(new Error(message), { name, stack: cause?.stack ?? "" });
}

function describe(error) {
  const isError = error instanceof Error;
  const text = isError ? error.message : error;
  const lines = isError ? String(error.stack).split("\n") : [];
  return JSON.stringify({
    errorType: isError ? String(error.name) : typeof error,
    errorMessage: (typeof text === "string" ? text : inspect(text)).slice(0, MAX_MESSAGE_CHARS),
    trace: lines
      .filter((line) => line && !line.includes(__dirname) && !line.includes("node:internal"))
      .slice(-MAX_FRAMES)
      .map((line) => line.slice(0, 1024)),
  });
}

async function loadModule(name, source) {
  const root = env.LAMBDA_TASK_ROOT;
  const layers = env.NODE_PATH ? require("./node_layers.cjs") : null;
  layers?.serveRequire();
  if (source !== undefined) {
    const inline = new Module(path.join(root, "index.js"));
    inline.filename = inline.id;
    inline.paths = Module._nodeModulePaths(root);
    inline._compile(source, inline.filename);
    return inline.exports;
  }
  const file =
    ["", ".js", ".mjs", ".cjs"]
      .map((end) => path.join(root, name + end))
      .find((each) => fs.statSync(each, { throwIfNoEntry: false })?.isFile()) ??
    Module.createRequire(path.join(root, "index.js")).resolve(name);
  if (!file.endsWith(".mjs")) {
    try {
      return require(file);
    } catch (error) {
      // Newer Nodes can require an ES module, but not with the hook that finds its layers.
      const mayBeInLayer = layers && error?.code === "ERR_MODULE_NOT_FOUND";
      if (!mayBeInLayer && !NEEDS_IMPORT.includes(error?.code)) throw error;
    }
  }
  layers?.serveImport();
  return import(pathToFileURL(file));
}

async function load(source) {
  const [, name, members] = env._HANDLER.match(/^((?:.*\/)?[^.]*)\.(.*)$/s);
  let found;
  try {
    found = await loadModule(name, source);
  } catch (error) {
    if (error instanceof SyntaxError) {
      const place = String(error.stack).match(/^.+:\d+(?=\n)/);
      throw fault("Runtime.UserCodeSyntaxError", place ? `${error} (${place})` : `${error}`, error);
    }
    if (["MODULE_NOT_FOUND", "ERR_MODULE_NOT_FOUND"].includes(error?.code)) {
      throw fault("Runtime.ImportModuleError", `${error}`.split("\n")[0], error);
    }
    throw error;
  }
  const handler = members.split(".").reduce((owner, member) => owner?.[member], found);
  if (typeof handler !== "function") {
    throw fault("Runtime.HandlerNotFound", `${env._HANDLER} is not an exported function`);
  }
  return handler;
}

let onEmptyLoop = () => {};

function invoke(handler, { headers, body }) {
  return new Promise((resolve, reject) => {
    const done = (error, result) => (error == null ? resolve(result) : reject(error));
    const deadline = Number(headers["Lambda-Runtime-Deadline-Ms"]);
    const clientContext = headers["Lambda-Runtime-Client-Context"];
    const context = {
      awsRequestId: headers["Lambda-Runtime-Aws-Request-Id"],
      invokedFunctionArn: headers["Lambda-Runtime-Invoked-Function-Arn"],
      functionName: env.AWS_LAMBDA_FUNCTION_NAME,
      functionVersion: env.AWS_LAMBDA_FUNCTION_VERSION,
      memoryLimitInMB: env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE,
      logGroupName: env.AWS_LAMBDA_LOG_GROUP_NAME,
      logStreamName: env.AWS_LAMBDA_LOG_STREAM_NAME,
      identity: undefined,
      clientContext: clientContext && JSON.parse(clientContext),
      callbackWaitsForEmptyEventLoop: true,
      getRemainingTimeInMillis: () => Math.max(0, deadline - Date.now()),
      done,
      succeed: resolve,
      fail: (error) => reject(error ?? "handled"),
    };
    let finish = null;
    const callback = (error, result) => {
      if (error != null || !context.callbackWaitsForEmptyEventLoop) done(error, result);
      else finish ??= () => resolve(result);
    };
    const returned = handler(JSON.parse(body), context, callback);
    const isPromise = typeof returned?.then === "function";
    if (isPromise) returned.then((result) => (finish ? finish() : resolve(result)), reject);
    onEmptyLoop = () => {
      if (finish) finish();
      else if (isPromise) reject(fault("Runtime.NodeJsExit", "the handler's promise never settled"));
      else resolve(null); // As on Lambda, what a plain function returns is ignored.
    };
  });
}

async function main() {
  const [socket, sourceFile] = process.argv.splice(2).map(Number);
  const daemon = new Daemon(socket);
  let source;
  if (sourceFile !== undefined) {
    source = fs.readFileSync(sourceFile, "utf8");
    fs.closeSync(sourceFile);
  }
  // So that the daemon has an invocation's output before its answer.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);

  let errorPlace = "init/error"; // Null between invocations.
  let isEnding = false;
  const end = async (error) => {
    if (isEnding) return;
    isEnding = true;
    if (errorPlace) await daemon.post(errorPlace, describe(error));
    else console.error(error);
    exit(1);
  };
  process.on("uncaughtException", end);
  process.on("unhandledRejection", (why) =>
    end(fault("Runtime.UnhandledPromiseRejection", why instanceof Error ? `${why}` : inspect(why), why)),
  );
  process.on("beforeExit", () => onEmptyLoop());

  let handler;
  try {
    handler = await load(source);
  } catch (error) {
    return end(error);
  }
  let next = isEnding ? null : daemon.next();
  while (!isEnding) {
    errorPlace = null;
    const request = await next;
    const place = `invocation/${request.headers["Lambda-Runtime-Aws-Request-Id"]}`;
    errorPlace = `${place}/error`;
    let answer;
    try {
      answer = [`${place}/response`, JSON.stringify(await invoke(handler, request)) ?? "null"];
    } catch (error) {
      answer = [errorPlace, describe(error)];
    }
    if (!isEnding) next = daemon.answer(...answer);
  }
}

main();
