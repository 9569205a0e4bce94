// Replaces each entry point that starts often by one file. Node takes longer to find a small module than to run it.
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { build } from "esbuild";

const ADAPTERS = ["language-nodejs", "resource-command", "resource-gcp"].map((name) => `sandbox/adapters/${name}.ts`);
/** What the quick commands load. Every other package stays in node_modules: above all Pulumi's SDK, which has state. */
const BUNDLED = /^(zod|commander|yaml|dotenv|shlex|p-limit|proxy-from-env)(\/|$)/;

const onlyBundled = {
  name: "only-bundled",
  setup: ({ onResolve }) =>
    onResolve({ filter: /^[^./]/ }, ({ path, importer }) =>
      BUNDLED.test(path) || importer.includes(`${process.cwd()}/node_modules/`) ? undefined : { path, external: true },
    ),
};

/**
 * Leaves out zod's translations, which Lanes never selects and which add about 5% to a command's start-up. If zod moves
 * the file, nothing matches and the bundle is only larger. test/scripts/bundle.test.ts notices that.
 */
const englishOnly = {
  name: "english-only",
  setup: ({ onLoad }) =>
    onLoad({ filter: /zod.v4.locales.index\.js$/ }, () => ({ contents: `export { default as en } from "./en.js";` })),
};

function licenseOf(folder) {
  const file = readdirSync(folder).find((name) => /^licen[sc]e/i.test(name));
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  return `${name} ${version} (${license})\n\n${file ? readFileSync(`${folder}/${file}`, "utf8") : ""}`;
}

const common = {
  bundle: true,
  platform: "node",
  target: "node20",
  outbase: ".",
  outdir: "dist",
  metafile: true,
  supported: { "dynamic-import": false },
};
const results = await Promise.all([
  build({ ...common, entryPoints: ["cli/main.ts", "hook.ts", "index.ts"], plugins: [onlyBundled, englishOnly] }),
  build({ ...common, entryPoints: ADAPTERS, external: ["protobufjs", "write-file-atomic"], plugins: [englishOnly] }),
  // The runner starts before any package has been fetched, and never installs Pulumi from npm.
  build({ ...common, entryPoints: ["runner.ts"], external: ["pulumi/*"], plugins: [englishOnly] }),
  // The dashboard's script and styles, with their libraries, so that its pages need no network.
  build({
    entryPoints: ["library/dashboard/browser/main.ts"],
    outdir: "dist/dashboard",
    target: "es2022",
    bundle: true,
    minify: true,
    metafile: true,
  }),
]);

// The runner's bundle holds the packages that the Pulumi program, its hooks and the adapters import.
const imports = results
  .flatMap(({ metafile }) => Object.values(metafile.outputs))
  .filter(({ entryPoint }) => ["index.ts", "hook.ts", ...ADAPTERS].includes(entryPoint))
  .flatMap((output) => output.imports.flatMap(({ path, external }) => (external && !isBuiltin(path) ? path : [])));
writeFileSync("dist/runner-imports.json", JSON.stringify([...new Set(imports)].sort()));

const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
const packages = new Set(inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
const bundled = [...packages].sort().filter((folder) => existsSync(`${folder}/package.json`));
writeFileSync("dist/bundled-licenses.txt", bundled.map(licenseOf).join("\n\n"));
