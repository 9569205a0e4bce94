// Pulumi's own Linux builds, for the runner of a real project. They are the same whatever system the submitter has.
import { createWriteStream, rmSync } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { extract } from "tar";
import { followRedirects } from "../../../cloud/redirects";
import { CloudError } from "../../../cloud/http";
import { laneError } from "../../../lanes/errors";
import type { Surroundings } from "../../../util/surroundings";
import { OFFICIAL_PLUGINS, OFFICIAL_VERSION, type PortableToolchain } from "../../engine/toolchain";

interface Release {
  path: string;
  /** The archive has other languages' hosts too. */
  programs: string[];
  strip: number;
}

const RELEASES: Release[] = [
  {
    path: `pulumi/releases/download/v${OFFICIAL_VERSION}/pulumi-v${OFFICIAL_VERSION}-linux-x64.tar.gz`,
    programs: ["pulumi/pulumi", "pulumi/pulumi-language-nodejs"],
    strip: 1,
  },
  ...Object.entries(OFFICIAL_PLUGINS).map(([name, version]) => ({
    path: `pulumi-${name}/releases/download/v${version}/pulumi-resource-${name}-v${version}-linux-amd64.tar.gz`,
    programs: [`pulumi-resource-${name}`],
    strip: 0,
  })),
];

async function download(
  { env, say, signal }: Surroundings,
  { path, programs, strip }: Release,
  folder: string,
): Promise<void> {
  const url = `${env.LANES_PULUMI_RELEASES || "https://github.com/pulumi"}/${path}`;
  const file = join(folder, "download.tar.gz");
  say(`Downloading ${url}.`);
  try {
    await followRedirects(
      url,
      (next) => ({ url: next, signal, say }),
      (response) => pipeline(response, createWriteStream(file)),
    );
  } catch (error) {
    if (!(error instanceof CloudError)) throw error;
    throw laneError(
      "toolchain_missing",
      `Pulumi's Linux build could not be downloaded for the runner: ${error.message}`,
    );
  }
  const missing = new Set(programs);
  await extract({
    file,
    cwd: folder,
    strip,
    strict: true,
    filter: (name) => missing.delete(name.replace(/^\.\//, "")),
  });
  rmSync(file);
  if (missing.size > 0) throw laneError("toolchain_missing", `${url} does not hold ${[...missing].join(" or ")}.`);
}

export const officialToolchain = (surroundings: Surroundings): PortableToolchain => ({
  kind: "official",
  version: RELEASES.map(({ path }) => path).join(),
  copyTo: async (folder) => {
    for (const release of RELEASES) await download(surroundings, release, folder);
  },
});
