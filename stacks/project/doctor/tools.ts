// Checks of this machine.
import which from "which";
import { LaneError } from "../../../util/errors";
import { errorsIn, runEngine, type EngineRun } from "../../engine/run";
import { findToolchain, pathWith, type Toolchain } from "../../engine/toolchain";
import { inWorkspace } from "../../engine/workspace";
import type { Session } from "../../session";
import { backendOf } from "./access";
import { combine, fail, ok, unknown, warn, type Finding } from "./check";

const LIMIT_MS = 60_000;
const INSTALL = "Install Pulumi, from https://www.pulumi.com/docs/install/, and put it on PATH.";

function askEngine(session: Session, toolchain: Toolchain, command: string): Promise<EngineRun> {
  const env = {
    PULUMI_SKIP_UPDATE_CHECK: "true",
    ...session.env,
    PULUMI_BACKEND_URL: backendOf(session),
    PATH: pathWith(toolchain, session.env),
  };
  // Away from the user's folder, where a Pulumi project of their own could name another backend.
  return inWorkspace(session, "doctor", (folder) =>
    runEngine({ pulumi: toolchain.pulumi, args: [command], folder, env, signal: AbortSignal.timeout(LIMIT_MS) }),
  );
}

export async function checkToolchain(session: Session): Promise<Finding> {
  let toolchain: Toolchain;
  try {
    toolchain = await findToolchain(session.toolchain);
  } catch (error) {
    if (!(error instanceof LaneError)) throw error;
    return fail(error.message, INSTALL);
  }
  const run = await askEngine(session, toolchain, "version");
  return combine([
    run.ok
      ? ok(`Pulumi ${run.output.trim()} at ${toolchain.pulumi}; Node ${process.version}.`)
      : fail(`${toolchain.pulumi} does not run: ${errorsIn(run.output)}`, INSTALL),
    which.sync("git", { path: session.env.PATH, nothrow: true })
      ? ok("git is on PATH.")
      : warn("git is not on PATH, and code comes from checkouts and repositories through it.", "Install git."),
  ]);
}

export async function checkBackend(session: Session): Promise<Finding> {
  const run = await askEngine(session, await findToolchain(session.toolchain), "whoami");
  const backend = backendOf(session) ?? "your own Pulumi login";
  if (run.ok) return ok(`Pulumi can open ${backend}.`);
  if (run.aborted) return unknown(`Pulumi got no answer from ${backend}.`, "Run `lanes doctor` again.");
  const mend = "Run `lanes init`, which makes a state bucket; or mend stateBackend; or run `pulumi login`.";
  return fail(`Pulumi cannot open ${backend}: ${errorsIn(run.output)}`, mend);
}
