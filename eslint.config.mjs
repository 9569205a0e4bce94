import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

/** What each folder may import, besides itself. */
const BELOW_LANES = ["startup", "cloud", "util"];
const LAYERS = {
  cli: ["library", "stacks", "lanes", "util", "sandbox"],
  library: ["stacks", "lanes", ...BELOW_LANES, "sandbox"],
  stacks: ["lanes", ...BELOW_LANES],
  lanes: BELOW_LANES,
  startup: ["util"],
  cloud: ["util"],
  util: [],
  sandbox: [],
};
/** The folders of lanes/, lowest first. Each may import only those before it. */
const LANES_LAYERS = ["settings", "capacity", "record", "state", "request", "lifecycle", "component"];

const IMPORT = ":matches(ImportDeclaration, ImportExpression, ExportAllDeclaration, ExportNamedDeclaration)";
const importOf = (names, message, kind = IMPORT) => ({
  selector: `${kind}[source.value=/^(\\.\\.\\W)+(${names.join("|")})(\\W|$)/]`,
  message,
});

function extraRules(folder) {
  const ownClock = { selector: "MemberExpression[object.name=Date][property.name=now]", message: "Use util/clock.ts." };
  const engine = importOf([".*engine.(run|output)"], "Only stacks/engine/ runs Pulumi or reads its output.");
  const values = "ImportDeclaration[importKind=value]";
  const library = importOf(["stacks.(?!janitor.limits)\\w+"], "The command line calls the library.", values);
  if (folder === "util" || folder === "sandbox") return [];
  return [ownClock, engine, ...(folder === "cli" ? [library] : [])];
}

function restrictionsOf(folder) {
  const allowed = LAYERS[folder];
  const forbidden = Object.keys(LAYERS).filter((other) => other !== folder && !allowed.includes(other));
  return [importOf(forbidden, `${folder}/ may import only ${allowed.join(", ") || "itself"}.`), ...extraRules(folder)];
}

const restrict = (folder, restrictions) => ({
  files: [`${folder}/**/*.ts`],
  rules: { "no-restricted-syntax": ["error", ...restrictions] },
});

const layerRules = [
  ...Object.keys(LAYERS).map((folder) => restrict(folder, restrictionsOf(folder))),
  ...LANES_LAYERS.slice(0, -1).map((folder, index) => {
    const above = LANES_LAYERS.slice(index + 1);
    const message = `lanes/${folder}/ may not import ${above.join(", ")}.`;
    return restrict(`lanes/${folder}`, [...restrictionsOf("lanes"), importOf(above, message)]);
  }),
];

const oneWayToWait = {
  files: ["{cli,library,stacks,lanes,startup,cloud}/**/*.ts"],
  ignores: ["library/dashboard/browser/**"],
  rules: {
    "no-restricted-globals": ["error", { name: "setTimeout", message: "Use util/waiting.ts." }],
    "no-restricted-imports": ["error", { name: "node:timers/promises", message: "Use util/waiting.ts." }],
  },
};

export default defineConfig(
  { ignores: ["dist", ".lint", "demo-output"] },
  js.configs.recommended,
  { files: ["**/*.mjs"], languageOptions: { globals: { process: "readonly", console: "readonly", URL: "readonly" } } },
  {
    files: ["**/*.ts"],
    ignores: ["test/**", "bench/**"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: { "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }] },
  },
  {
    files: ["test/**/*.ts", "bench/**/*.ts"],
    extends: [typescript.configs.recommended],
    // Chai's assertions, such as `.to.be.true`, are expressions.
    rules: { "@typescript-eslint/no-unused-expressions": "off" },
  },
  layerRules,
  oneWayToWait,
);
