// Compiles the TypeScript, bundles the entry points, and copies the files that are read at run time next to the result.
import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
execFileSync(process.execPath, [createRequire(import.meta.url).resolve("typescript/bin/tsc")], { stdio: "inherit" });

const isAsset = (path) =>
  statSync(path).isDirectory() ? !path.endsWith("__pycache__") : /\.(sh|py|proto)$/.test(path);
rmSync("dist/startup/guest", { recursive: true, force: true });
for (const folder of ["startup", "sandbox"]) cpSync(folder, `dist/${folder}`, { recursive: true, filter: isAsset });
await import("./bundle.mjs");
chmodSync("dist/cli/main.js", 0o755);
writeFileSync("dist/.built", "");
