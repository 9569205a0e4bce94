// Makes what a project was found to lack.
import { CloudError } from "../../../cloud/http";
import { laneError } from "../../../lanes/errors";
import { builtFile } from "../../../util/package";
import { runProgram } from "../../engine/one-off";
import type { Session } from "../../session";
import { CHANGES_VARIABLE, changesIn, type Change, type SetupChanges } from "./changes";

/** Enabling Compute Engine alone can take minutes. */
export const UPDATE_SECONDS = 1_200;

export const announce = ({ say }: Session, changes: Change[], preview: boolean): void =>
  changes.forEach(({ kind, name }) => say(`${preview ? "Would add" : "Adding"} ${kind.replace("_", " ")} ${name}`));

/**
 * The state bucket may not exist yet, and each run looks at the project itself. So the stack lasts for one update, and
 * there is no state to share, to unlock after a kill, or to destroy by mistake.
 */
export async function addMissing(session: Session, missing: SetupChanges, preview: boolean): Promise<Change[]> {
  const due = changesIn(missing);
  announce(session, due, preview);
  if (due.length === 0) return due;
  const env = { GOOGLE_PROJECT: missing.project, [CHANGES_VARIABLE]: JSON.stringify(missing) };
  const program = {
    name: "lanes-init",
    main: builtFile("stacks/project/init/program.js"),
    env,
    seconds: UPDATE_SECONDS,
  };
  const { ok, timedOut, text } = await runProgram(session, program, preview ? "preview" : "up");
  if (ok) return due;
  const said = timedOut ? "It was stopped before it finished." : text;
  throw laneError("init_failed", `Pulumi failed: ${said} Run \`lanes init\` again: it makes only what is missing.`);
}

/** For `catch`. It turns Google's 403 into advice. */
export const explainDenial =
  ({ site }: Session) =>
  (error: unknown): never => {
    if (!(error instanceof CloudError && error.status === 403)) throw error;
    const enable = `gcloud services enable cloudresourcemanager.googleapis.com serviceusage.googleapis.com --project ${site.project}`;
    const advice = /has not been used in project|it is disabled/.test(error.message)
      ? `Run \`${enable}\`, wait a minute, and run this again.`
      : "docs/project-setup.md lists the roles that `lanes init` needs. Pass --no-grants to leave IAM to an administrator.";
    throw laneError("init_denied", `${error.message.replace(/\.$/, "")}. ${advice}`);
  };
