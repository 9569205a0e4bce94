// Brings a clone to the point where `npm start` or `npm test` can run. It needs nothing but Node.
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, statSync } from "node:fs";
import { fileURLToPath } from "node:url";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
const run = (command, ...args) => execFileSync(command, args, { stdio: ["ignore", "inherit", "inherit"] });
const modified = (path) => (existsSync(path) ? statSync(path).mtimeMs : 0);
const filesIn = (folder) => readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`);

if (modified("node_modules/.package-lock.json") < modified("package-lock.json")) {
  run("npm", "ci", "--include=dev", "--ignore-scripts");
}
const folders = ["util", "lanes", "startup", "stacks", "cloud", "library", "cli", "sandbox", "examples"];
const sources = [...readdirSync("."), ...folders.flatMap(filesIn)].filter((path) =>
  /\.(ts|py|sh|proto|json|css)$/.test(path),
);
if (sources.some((path) => modified(path) > modified("dist/.built"))) run(process.execPath, "scripts/build.mjs");
if (process.argv.includes("--test-tools")) run(process.execPath, "scripts/install-test-tools.mjs");
