// Compiles the TypeScript, bundles the entry points, packs the guest, and copies the files that are read at run time.
import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, statSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { packGuest } from "./pack-guest.mjs";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
execFileSync(process.execPath, [createRequire(import.meta.url).resolve("typescript/bin/tsc")], { stdio: "inherit" });

const isAsset = (path) =>
  statSync(path).isDirectory() ? !path.endsWith("__pycache__") : /\.(sh|py|proto)$/.test(path);
cpSync("sandbox", "dist/sandbox", { recursive: true, filter: isAsset });
for (const script of ["entry.sh", "shutdown.sh"]) cpSync(`startup/${script}`, `dist/startup/${script}`);
await packGuest("startup", "dist/startup/guest.tar.gz");
await import("./bundle.mjs");
chmodSync("dist/cli/main.js", 0o755);
writeFileSync("dist/.built", "");
