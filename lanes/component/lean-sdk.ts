// Two thirds of the time that @pulumi/pulumi takes to load goes to TypeScript and npm's libraries, for serializing
// functions, which no lane does. Lanes' own programs import this file first, so that those load only when called.
import Module from "node:module";

const DEFERRED = {
  serializeClosure: ["serializeFunction", "serializeFunctionAsync"],
  codePaths: ["computeCodePaths", "findWorkspaceRoot"],
};

type Functions = Record<string, (...args: unknown[]) => unknown>;

for (const [file, names] of Object.entries(DEFERRED)) {
  const path = require.resolve(`@pulumi/pulumi/runtime/closure/${file}`);
  const standIn = new Module(path);
  const load = (): Functions => {
    if (require.cache[path] === standIn) delete require.cache[path];
    return Module.createRequire(path)(path) as Functions;
  };
  standIn.loaded = true;
  standIn.exports = Object.fromEntries(names.map((name) => [name, (...args: unknown[]) => load()[name]?.(...args)]));
  require.cache[path] ??= standIn;
}
