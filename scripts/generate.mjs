// Writes the files that follow from the source: two JSON Schemas, and the references of options and of reasons.
// With --check it writes nothing, and fails if one of them is stale.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { format, resolveConfig } from "prettier";
import { REASON_GROUPS } from "../dist/lanes/reasons.js";
import { flagOf, infoOf, OPTION_KEYS, variableOf } from "../dist/lanes/settings/options.js";
import { jsonSchema } from "../dist/library/json-schemas.js";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const code = (text) => `\`${text}\``;
const row = (cells) => `| ${cells.map((cell) => String(cell).replaceAll("|", "\\|")).join(" | ")} |`;
const table = (head, rows) => [head, head.map(() => "-"), ...rows].map(row).join("\n");
const notice = (source) => `<!-- \`npm run generate\` writes this page from ${source}. -->`;

function optionRow(key) {
  const { help, placeholder, repeatable, once, scope } = infoOf(key);
  const flag = scope === "setting" ? "" : code(placeholder ? `${flagOf(key)} <${placeholder}>` : flagOf(key));
  const meaning = `${help[0].toUpperCase()}${help.slice(1)}.`.replace(/(?<![\w`])(--[a-z-]+|\$[A-Z_/]+)/g, "`$1`");
  const notes = [
    repeatable && "It may be repeated.",
    once && "It applies to one command, so lanes.yaml cannot hold it.",
  ];
  return [code(key), flag, [meaning, ...notes].filter(Boolean).join(" ")];
}

function optionsPage() {
  const groups = [...new Set(OPTION_KEYS.map((key) => infoOf(key).group))];
  const sections = groups.map((group) => {
    const keys = OPTION_KEYS.filter((key) => infoOf(key).group === group);
    return `## ${group}\n\n${table(["Key", "Flag", "Meaning"], keys.map(optionRow))}`;
  });
  return `# Options

${notice("lanes/settings/options.ts")}

An option's key is its name in \`lanes.yaml\`, in a plan, in a stack's config and in the library. Its variable is the key in
capitals, so \`maxRunDuration\` is also ${code(variableOf("maxRunDuration"))}. A flag outranks a variable, and a variable outranks
the nearest \`lanes.yaml\`. A duration needs its units, as in \`90m\` or \`1d12h\`.

${sections.join("\n\n")}
`;
}

function reasonRow([name, { status, exitCode, fault, retried, meaning, next }]) {
  return [code(name), code(status), exitCode, fault, retried ? "yes" : "no", meaning, next];
}

function reasonsPage() {
  const head = ["Reason", "Status", "Exit", "Fault", "Retried", "What happened", "What to do"];
  const sections = Object.entries(REASON_GROUPS).map(
    ([title, reasons]) => `## ${title}\n\n${table(head, Object.entries(reasons).map(reasonRow))}`,
  );
  return `# Reasons

${notice("lanes/reasons.ts")}

A result's \`reason\` is a stable name for how an attempt ended, or for why a command was refused. Its \`note\` has the details.
A later version may add reasons, so a program should treat one that it does not know by its \`status\`. A launch that succeeds gives
\`created\`, \`replaced\`, \`reconnected\` or \`replayed\`, and [the audit](janitor.md) has names of its own for what it finds.

- **Status** is the attempt's. A command that was refused, or that failed, has the status \`blocked\`.
- **Exit** is the exit status of \`lanes wait\` for an attempt, and otherwise that of the command which gave the reason.
- **Fault** is \`user\` when the request or the workload has to change, and \`operator\` when a person or another command stepped in.
  A refusal has the \`failure_class\` \`code\` if the fault is the user's, and otherwise \`infra\`.
- **Retried** says whether \`--retries\` and plans launch again after it.

${sections.join("\n\n")}
`;
}

const markdown = async (path, text) => [path, await format(text, { ...(await resolveConfig(path)), filepath: path })];
const schema = (name) => [`schemas/${name}.json`, `${JSON.stringify(jsonSchema(name), null, 2)}\n`];
const files = [
  schema("plan"),
  schema("settings"),
  await markdown("docs/options.md", optionsPage()),
  await markdown("docs/reasons.md", reasonsPage()),
];

for (const [path, text] of files) {
  if (existsSync(path) && readFileSync(path, "utf8") === text) continue;
  if (process.argv.includes("--check")) {
    console.error(`${path} is stale. Run \`npm run generate\`.`);
    process.exitCode = 1;
  } else writeFileSync(path, text);
}
