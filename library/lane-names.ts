// The lanes that a shell may complete to.
import { asLaneError } from "../lanes/errors";
import { tryParseStackName, type LaneId } from "../lanes/names";
import { findSandbox } from "../sandbox/control";
import { withTimeLimit } from "../util/waiting";
import { Client } from "./client";
import type { LanesOptions } from "./inputs";
import { usesSandbox } from "./open";
import { sandboxFolder } from "./sandbox/platform";

/** A person waits at the prompt. */
const LIMIT_SECONDS = 3;

/** It starts no sandbox. A prompt is no place for a missing login or a mistake in lanes.yaml, so those give no lanes. */
export async function knownLanes(options: LanesOptions): Promise<LaneId[]> {
  const client = new Client({ ...options, onWarning: () => undefined }, {});
  const { env } = client.caller;
  if (usesSandbox(options.sandbox, env) && !(await findSandbox(sandboxFolder(env)))) return [];
  return withTimeLimit(LIMIT_SECONDS, undefined, async ({ signal }) => {
    try {
      const folders = await client.run({ signal }, ({ cloud }) => cloud.bucket.listFolders("issue-"));
      return folders.flatMap((folder) => tryParseStackName(folder.slice(0, -1)) ?? []);
    } catch (error) {
      if (signal.aborted || asLaneError(error)) return [];
      throw error;
    }
  });
}
