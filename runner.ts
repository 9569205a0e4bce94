// What an execution of the runner's Cloud Run job runs, once it has fetched and checked the bundle.
import { setMaxListeners } from "node:events";
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { connect, despiteInterruption } from "./lanes/context";
import { asLaneError } from "./lanes/errors";
import { namedLayer, resolveSettings } from "./lanes/settings/sources";
import { StartLimit } from "./stacks/engine/start-limit";
import type { Toolchain } from "./stacks/engine/toolchain";
import { unpackToolchain } from "./stacks/runner/bundle/unpack";
import { Execution } from "./stacks/runner/execution/execution";
import { jobSettingsSchema, SETTINGS_VARIABLE, type JobSettings } from "./stacks/runner/execution/settings";
import type { Session } from "./stacks/session";
import { TOOL_VERSION } from "./util/package";

/** Each holds hundreds of megabytes with its plugins, and the job has 2 GiB. */
const ENGINES = 2;
const ENGINE_SECONDS = 600;

function openSession(settings: JobSettings, signal: AbortSignal): Session {
  const { project, bucket, stateBackend, namePrefix, job } = settings;
  // An empty folder, so that no lanes.yaml, `.env` or checkout is found.
  const folder = mkdtempSync(join(tmpdir(), "lanes-work-"));
  const surroundings = {
    folder,
    env: process.env,
    signal,
    say: (text: string) => console.log(text),
    warn: (text: string) => console.error(`WARNING: ${text}`),
  };
  const context = connect(surroundings, { project, bucket }, namePrefix);
  let toolchain: Promise<Toolchain> | undefined;
  return {
    ...context,
    ...resolveSettings([namedLayer({ project, bucket, stateBackend, namePrefix }, folder, "the runner")]),
    findToolchain: () =>
      (toolchain ??= unpackToolchain(despiteInterruption(context), settings).catch((error: unknown) => {
        // The cause may pass, so the next caller tries again.
        toolchain = undefined;
        throw error;
      })),
    runnerToolchain: () => Promise.reject(new Error("The runner makes no bundle")),
    runner: { job, engines: new StartLimit(ENGINES, ENGINE_SECONDS, true) },
  };
}

async function main(): Promise<boolean> {
  const settings = jobSettingsSchema.parse(JSON.parse(process.env[SETTINGS_VARIABLE] ?? "null"));
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  process.on("SIGTERM", () => stop.abort(new Error("Cloud Run has ended this execution.")));
  const session = openSession(settings, stop.signal);
  session.say(`Lanes ${TOOL_VERSION}, for gs://${settings.bucket}.`);
  return new Execution(session, settings).run(stop);
}

// A download that was begun in case of need must not keep the execution up.
main().then(
  (succeeded) => process.exit(succeeded ? 0 : 1),
  (error: Error) => {
    console.error(`The runner failed: ${asLaneError(error)?.message ?? error.stack}`);
    process.exit(1);
  },
);
