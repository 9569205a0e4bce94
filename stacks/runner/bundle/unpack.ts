// In an execution: fetches the engine and the packages that its programs import, when a launch or a teardown needs them.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { createWriteStream, rmSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import type { Context } from "../../../lanes/context";
import { PACKAGE_ROOT } from "../../../util/package";
import type { Toolchain } from "../../engine/toolchain";
import { archivePath, TOOLCHAIN_FOLDER, type JobSettings } from "../execution/settings";
import { openHome } from "../installation";

async function unpack(context: Context, home: string, sha256: string): Promise<void> {
  const { bucket, prefix } = openHome(context, home);
  const file = join(PACKAGE_ROOT, `${sha256}.tar.gz`);
  const download = async (response: IncomingMessage): Promise<string> => {
    const hash = createHash("sha256");
    await pipeline(
      response.on("data", (bytes: Buffer) => hash.update(bytes)),
      createWriteStream(file),
    );
    return hash.digest("hex");
  };
  try {
    if ((await bucket.stream(prefix + archivePath(sha256), download)) !== sha256)
      throw new Error(
        `${home}${archivePath(sha256)} does not have the SHA-256 that the job names, so it was not unpacked.`,
      );
    await promisify(execFile)("tar", ["--no-same-owner", "-xzmf", file, "-C", PACKAGE_ROOT]);
  } finally {
    // On Cloud Run, files take up memory.
    rmSync(file, { force: true });
  }
}

export async function unpackToolchain(context: Context, { home, bundle, toolchain }: JobSettings): Promise<Toolchain> {
  const results = await Promise.allSettled(
    [bundle.packages, bundle.toolchain].map((each) => unpack(context, home, each)),
  );
  // A missing archive is a fault of the runner, and must not be taken for a refusal of the lane that needed it.
  for (const each of results)
    if (each.status === "rejected")
      throw new Error(`The bundle could not be fetched: ${(each.reason as Error).message}`);
  const folder = join(PACKAGE_ROOT, TOOLCHAIN_FOLDER);
  return { ...toolchain, pulumi: join(folder, "pulumi"), folders: [folder] };
}
