import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { laneError } from "../../lanes/errors";
import { builtFile } from "../../util/package";
import { PLAN_VARIABLE, type Plan } from "../project/init/changes";
import type { Session } from "../session";
import { errorsIn, runEngine } from "./run";
import { findToolchain, pathWith } from "./toolchain";
import { inWorkspace } from "./workspace";

/** Enabling Compute Engine alone can take minutes. */
const LIMIT_MS = 20 * 60_000;
const PULUMI_PROJECT = {
  name: "lanes-init",
  runtime: { name: "nodejs", options: { typescript: false } },
  main: builtFile("stacks/project/init/program.js"),
};

/**
 * Runs the plan on a stack that lasts for this one update. The state bucket may not exist yet, and each run plans
 * from the project itself, so there is no state to share, to unlock after a kill, or to destroy by mistake.
 */
export async function applyPlan(session: Session, plan: Plan, step: "up" | "preview"): Promise<void> {
  const toolchain = await findToolchain(session.toolchain);
  const signal = session.until(LIMIT_MS);
  await inWorkspace(session, "init", async (folder) => {
    writeFileSync(join(folder, "Pulumi.yaml"), JSON.stringify(PULUMI_PROJECT));
    const env = {
      PULUMI_SKIP_UPDATE_CHECK: "true",
      ...session.env,
      PULUMI_BACKEND_URL: `file://${folder}`,
      PULUMI_CONFIG_PASSPHRASE: "",
      PULUMI_CONFIG_PASSPHRASE_FILE: undefined,
      GOOGLE_PROJECT: plan.project,
      PATH: pathWith(toolchain, session.env),
      [PLAN_VARIABLE]: JSON.stringify(plan),
    };
    for (const words of [
      ["stack", "init", "--no-select"],
      step === "up" ? [step, "--yes", "--skip-preview"] : [step],
    ]) {
      const args = [...words, "--stack", "project"];
      const run = await runEngine({ pulumi: toolchain.pulumi, args, folder, env, signal, echo: session.debug });
      if (run.ok) continue;
      const said = run.aborted ? "It was stopped before it finished." : errorsIn(run.output);
      throw laneError("init_failed", `Pulumi failed: ${said} Run \`lanes init\` again: it makes only what is missing.`);
    }
  });
}
