import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

/** What each folder may import, besides itself. */
const LAYERS = {
  cli: ["library", "stacks", "lanes", "startup", "cloud", "util", "sandbox"],
  library: ["stacks", "lanes", "startup", "cloud", "util", "sandbox"],
  stacks: ["lanes", "startup", "cloud", "util"],
  lanes: ["startup", "cloud", "util"],
  startup: ["util"],
  cloud: ["util"],
  util: [],
  sandbox: [],
};

function layerRule([folder, allowed]) {
  const forbidden = Object.keys(LAYERS).filter((other) => other !== folder && !allowed.includes(other));
  if (forbidden.length === 0) return [];
  const message = `${folder}/ may import only ${allowed.join(", ") || "itself"}.`;
  const selector = `:matches(ImportDeclaration, ImportExpression, ExportAllDeclaration, ExportNamedDeclaration)[source.value=/^(\\.\\.\\W)+(${forbidden.join("|")})\\W/]`;
  return { files: [`${folder}/**/*.ts`], rules: { "no-restricted-syntax": ["error", { selector, message }] } };
}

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
  Object.entries(LAYERS).flatMap(layerRule),
);
