// A page's `console` blocks are one shell session. This runs that session, and compares it with what the page shows.
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { quote } from "shlex";
import { CLI, ROOT, start } from "../support/processes";

export interface Step {
  command: string;
  /** The output that the page has below the command. */
  shown: string;
}

const SHOW_EXIT_CODE = "echo $?";
/** The fields whose text is the same in every run. Ids, times and phases are not, so only their type is compared. */
const STABLE = /^(status|state|reason|outcome|action|persist|gate|kind|lane|failure_class|provisioning_model|zone)$/;

export function stepsIn(markdown: string): Step[] {
  return [...markdown.matchAll(/^```console\n(.*?)^```$/gms)].flatMap(([, block]) =>
    block
      .split(/^\$ /m)
      .slice(1)
      .map((step) => {
        const [, command, shown] = /^(.*?[^\\])\n(.*)$/s.exec(step);
        return { command, shown };
      }),
  );
}

/** The whole JSON object in the shown output, if there is one. Messages from stderr may come before it. */
function shownJson({ shown }: Step) {
  const [json] = /^\{\n.*^\}$/ms.exec(shown) ?? [];
  return json && JSON.parse(json);
}

/** Names what `shown` has and `real` lacks. A page may leave out fields, and the items of a list. */
export function differences(shown, real, path = "", key = ""): string[] {
  if (real === undefined) return [`${path} does not exist`];
  const mismatch = [`${path} is ${JSON.stringify(real)}, not ${JSON.stringify(shown)}`];
  if (STABLE.test(key)) return shown === real ? [] : mismatch;
  // Whether a field is null can depend on the moment, as `instance_status` and `workload_started` do.
  if (shown === null || (real === null && typeof shown !== "object")) return [];
  if (typeof shown === "boolean") return shown === real ? [] : mismatch;
  if (real === null || typeof shown !== typeof real || Array.isArray(shown) !== Array.isArray(real)) return mismatch;
  if (Array.isArray(shown)) {
    return shown
      .filter((item) => real.every((each) => differences(item, each).length > 0))
      .map((item) => `${path} has no item like ${JSON.stringify(item)}`);
  }
  if (typeof shown !== "object") return [];
  return Object.keys(shown).flatMap((name) => differences(shown[name], real[name], `${path}.${name}`, name));
}

/** Gives the rig's working folder the checkout's examples, which the pages use. */
export const copyExamples = (rig) => cpSync(join(ROOT, "examples"), join(rig.cwd, "examples"), { recursive: true });

/** Runs the steps in one Bash, with `lanes` on its PATH. */
export async function runSteps(rig, steps: Step[], env = {}) {
  const folder = join(rig.folder, "transcript");
  mkdirSync(join(folder, "bin"), { recursive: true });
  symlinkSync(CLI, join(folder, "bin/lanes"));
  const script = steps.map(({ command }, index) => {
    const file = quote(join(folder, String(index)));
    // The subshell hands the exit code on to a step that shows it.
    return `{ ${command}\n} >${file}.out 2>${file}.err; code=$?; echo $code >${file}.code; (exit $code)`;
  });
  const PATH = `${join(folder, "bin")}:${process.env.PATH}`;
  await start("bash", ["-o", "pipefail", "-c", script.join("\n")], { cwd: rig.cwd, env: { ...rig.env, ...env, PATH } });
  return steps.map((step, index) => {
    const read = (extension: string) => readFileSync(join(folder, `${index}.${extension}`), "utf8");
    return { ...step, stdout: read("out"), stderr: read("err"), code: Number(read("code")) };
  });
}

/** Every command must exit 0, unless the page goes on to show its exit code, and must print the JSON that is shown. */
export async function followPage(rig, page: string, env = {}) {
  const runs = await runSteps(rig, stepsIn(readFileSync(join(ROOT, page), "utf8")), env);
  for (const [index, run] of runs.entries()) {
    const story = `$ ${run.command}\n${run.stderr}${run.stdout}`;
    const next = runs[index + 1];
    expect(run.code, story).to.equal(next?.command === SHOW_EXIT_CODE ? Number(next.shown) : 0);
    const json = shownJson(run);
    if (json) expect(differences(json, JSON.parse(run.stdout)), story).to.deep.equal([]);
  }
  return runs;
}
