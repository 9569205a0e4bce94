// Keeps V8's compiled code for large files, as NODE_COMPILE_CACHE does from Node 22 on. The tests start thousands of
// short processes, and without this each would spend about a quarter of its time compiling the same bundle.
/* global process */
const { createHash } = require("node:crypto");
const { existsSync, readFileSync, renameSync, writeFileSync } = require("node:fs");
const Module = require("node:module");
const { dirname, join } = require("node:path");
const { constants, Script } = require("node:vm");

const SMALL = 20_000;
const folder = process.env.NODE_COMPILE_CACHE;
const compile = Module.prototype._compile;

Module.prototype._compile = function (source, filename) {
  if (!folder || source.length < SMALL) return compile.call(this, source, filename);
  const path = join(folder, createHash("sha1").update(source).digest("hex"));
  const cachedData = existsSync(path) ? readFileSync(path) : undefined;
  const script = new Script(Module.wrap(source.replace(/^#!.*/, "")), {
    filename,
    cachedData,
    importModuleDynamically: constants?.USE_MAIN_CONTEXT_DEFAULT_LOADER,
  });
  const { exports } = this;
  script.runInThisContext().call(exports, exports, Module.createRequire(filename), this, filename, dirname(filename));
  // Afterwards, so that it includes the functions that loading the file has called.
  if (!cachedData && existsSync(folder)) {
    writeFileSync(`${path}.${process.pid}`, script.createCachedData());
    renameSync(`${path}.${process.pid}`, path);
  }
};
