// Packs the runner's bundle, and sends it. It has three archives, so that an execution with nothing to launch fetches
// only the small one, and an update of Lanes sends only that.
import { createHash } from "node:crypto";
import { createReadStream, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { cp } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { create } from "tar";
import { uploadFile } from "../../../cloud/upload";
import { shortDigest } from "../../../lanes/names";
import { installOnce } from "../../../util/install";
import { cacheFolder } from "../../../util/surroundings";
import type { Session } from "../../session";
import { archivePath, TOOLCHAIN_FOLDER, type JobSettings } from "../execution/settings";
import { openHome } from "../installation";
import { buildId, ownFiles, packageFiles, placePackages, trimmedImports, type Files } from "./contents";

interface Archive {
  file: string;
  sha256: string;
}

async function copyInto(folder: string, files: Files): Promise<void> {
  for (const [path, source] of files) await cp(source, join(folder, path), { dereference: true });
}

/** The same files give the same bytes, so an archive that the bucket already has is not sent again. */
async function packOnce(
  { env, say }: Session,
  part: string,
  version: string,
  fill: (folder: string) => Promise<void>,
): Promise<Archive> {
  const folder = join(cacheFolder(env), "runner", `${part}-${shortDigest(version).slice(0, 16)}`);
  const [file, digestFile, staging] = ["archive.tar.gz", "sha256", "files"].map((name) => join(folder, name)) as [
    string,
    string,
    string,
  ];
  await installOnce(folder, async () => {
    say(`Packing the runner's ${part}.`);
    mkdirSync(staging, { recursive: true });
    await fill(staging);
    const paths = readdirSync(staging, { recursive: true, encoding: "utf8" });
    const files = paths.filter((path) => statSync(join(staging, path)).isFile()).sort();
    await create({ file, cwd: staging, gzip: { level: 1 }, portable: true, noMtime: true }, files);
    rmSync(staging, { recursive: true });
    const hash = createHash("sha256");
    await pipeline(createReadStream(file), hash);
    writeFileSync(digestFile, hash.digest("hex"));
  });
  return { file, sha256: readFileSync(digestFile, "utf8") };
}

export async function sendBundle(session: Session, home: string): Promise<Pick<JobSettings, "bundle" | "toolchain">> {
  const { kind, emptyPassphraseSalt, version, copyTo } = await session.runnerToolchain();
  const placed = placePackages();
  const versions = JSON.stringify([trimmedImports(), placed.map((each) => [each.place, each.version])]);
  const archives = {
    lanes: await packOnce(session, "code", buildId(), (folder) => copyInto(folder, ownFiles())),
    packages: await packOnce(session, "packages", versions, (folder) => copyInto(folder, packageFiles(placed))),
    toolchain: await packOnce(session, "toolchain", `${kind} ${version}`, (folder) => {
      mkdirSync(join(folder, TOOLCHAIN_FOLDER));
      return copyTo(join(folder, TOOLCHAIN_FOLDER));
    }),
  };
  const { bucket, prefix } = openHome(session, home);
  const send = async ({ file, sha256 }: Archive): Promise<string> => {
    await uploadFile(bucket, prefix + archivePath(sha256), file, { sha256 });
    return sha256;
  };
  const [lanes, packages, toolchain] = await Promise.all([
    send(archives.lanes),
    send(archives.packages),
    send(archives.toolchain),
  ]);
  return { bundle: { lanes, packages, toolchain }, toolchain: { kind, emptyPassphraseSalt } };
}
