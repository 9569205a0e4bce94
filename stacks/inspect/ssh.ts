import { spawn } from "node:child_process";
import { once } from "node:events";
import { laneError } from "../../lanes/errors";
import { stackName } from "../../lanes/names";
import { commandLine } from "../../util/shell";
import type { Session } from "../session";
import { chooseNode, observeTarget, type Target } from "../target";

/** Opens a shell, or runs `argv`, on the lane's VM. Returns gcloud's exit status. */
export async function ssh(session: Session, target: Target, argv: string[]): Promise<number> {
  if (session.withoutSsh) throw session.withoutSsh;
  const { instance, lane, node } = chooseNode(await observeTarget(session, target), target.node);
  if (instance?.status !== "RUNNING") {
    throw laneError(
      "no_running_vm",
      `${stackName(lane)} has no running VM${node === undefined ? "" : ` for node ${node}`}. Use \`lanes logs\` or \`lanes fetch\` for what it left.`,
    );
  }
  const hasExternalIp = instance.networkInterfaces.some(({ accessConfigs }) =>
    accessConfigs.some(({ natIP }) => natIP),
  );
  const args = [
    ...["compute", "ssh", instance.name, `--project=${session.site.project}`, `--zone=${instance.zone}`],
    ...(hasExternalIp ? [] : ["--tunnel-through-iap"]),
    ...(argv.length > 0 ? [`--command=${commandLine(argv)}`] : []),
  ];
  const child = spawn("gcloud", args, { env: session.env, stdio: "inherit" });
  await once(child, "exit").catch((error: Error) => {
    throw laneError("gcloud_missing", `gcloud could not be started (${error.message}). Install the Google Cloud CLI.`);
  });
  return child.exitCode ?? 255;
}
