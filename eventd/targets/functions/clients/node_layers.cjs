// Finds a layer's modules as Lambda does: under /opt, and for `import` too on NODE_PATH.
"use strict";

const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

const listed = (name) => (process.env[name] ?? "").split(path.delimiter).filter(Boolean);
const layers = listed("EVENTD_LAYERS");
const searched = listed("NODE_PATH");

// Until `sam build` has run, what will be in /opt/nodejs may be at the layer's top.
function inLayers(name) {
  if (!name.startsWith("/opt/")) return [];
  const inner = new Set([name.slice("/opt/".length), name.replace(/^\/opt\/(nodejs\/)?/, "")]);
  return layers.flatMap((layer) => Array.from(inner, (each) => path.join(layer, each)));
}

exports.serveRequire = () => {
  const original = Module._resolveFilename;
  Module._resolveFilename = function (name, ...rest) {
    for (const place of inLayers(name)) {
      try {
        return original.call(this, place, ...rest);
      } catch (error) {
        if (error?.code !== "MODULE_NOT_FOUND") throw error;
      }
    }
    return original.call(this, name, ...rest);
  };
};

// The hook starts a thread, so only ES modules pay for it. Node has had it since 18.19.
exports.serveImport = () => Module.register?.(pathToFileURL(__filename));

// The hook, which is given this file's exports.
exports.resolve = async (name, context, next) => {
  const { parentURL } = context;
  const isPackage = !/^[./#]|:/.test(name);
  const tries = [
    ...inLayers(name).map((place) => [pathToFileURL(place).href, parentURL]),
    [name, parentURL],
    ...(isPackage ? searched : []).map((place) => [name, pathToFileURL(`${place}/`).href]),
  ];
  let missing;
  for (const [each, from] of tries) {
    try {
      return await next(each, { ...context, parentURL: from });
    } catch (error) {
      if (error?.code !== "ERR_MODULE_NOT_FOUND") throw error;
      if (from === parentURL) missing = error;
    }
  }
  throw missing;
};
