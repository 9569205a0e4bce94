// The files of Lanes, and the packages, that go in the runner's bundle.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import Module from "node:module";
import { join } from "node:path";
import { z } from "zod";
import { builtFile, PACKAGE_ROOT } from "../../../util/package";

/** From each path in an archive to the file that goes there. */
export type Files = Map<string, string>;

const OWN_FILES = [
  "package.json",
  "Pulumi.yaml",
  ...["runner.js", "index.js", "hook.js", "bundled-licenses.txt"].map((name) => `dist/${name}`),
  ...["lean-runner.js", "lean-sdk.js"].map((name) => `dist/lanes/component/${name}`),
  ...["entry.sh", "shutdown.sh", "guest.tar.gz"].map((name) => `dist/startup/${name}`),
  // The sandbox's toolchain runs these.
  ...["language-nodejs.js", "resource-command.js", "resource-gcp.js", "terraform.proto"].map(
    (name) => `dist/sandbox/adapters/${name}`,
  ),
];

export const ownFiles = (): Files => new Map(OWN_FILES.map((path) => [path, join(PACKAGE_ROOT, path)]));

/** Tells two builds of one version apart. */
export function buildId(): string {
  const hash = createHash("sha256");
  for (const file of ownFiles().values()) hash.update(readFileSync(file));
  return hash.digest("hex").slice(0, 12);
}

/** It has over 5,000 modules, of which a lane loads two. */
const TRIMMED = "@pulumi/gcp";
const NOT_RUN = /\.(d\.[cm]?ts|map|md)$/i;
const LICENSE = /(^|\/)(licen[sc]e|notice)[^/]*$/i;

const manifestSchema = z.object({ version: z.string(), dependencies: z.record(z.string(), z.string()).default({}) });
const manifestOf = (folder: string): z.infer<typeof manifestSchema> =>
  manifestSchema.parse(JSON.parse(readFileSync(join(folder, "package.json"), "utf8")));

/** What the Pulumi program and its hooks import. The build writes the list. */
const imports = (): string[] =>
  z.array(z.string()).parse(JSON.parse(readFileSync(builtFile("runner-imports.json"), "utf8")));

function findPackage(name: string, from: string): string {
  const folders = Module.createRequire(join(from, "package.json")).resolve.paths(`${name}/`) ?? [];
  const found = folders.map((each) => join(each, name)).find((each) => existsSync(join(each, "package.json")));
  if (!found) throw new Error(`The package ${name}, which ${from} needs, is not installed`);
  return realpathSync(found);
}

export interface PlacedPackage {
  name: string;
  version: string;
  /** Where it is installed here, and where it goes in the archive. */
  folder: string;
  place: string;
}

/**
 * Package managers lay out node_modules in different ways, so the archive gets a layout of its own: a package goes at the
 * top, or inside its user if the top has another version.
 */
export function placePackages(): PlacedPackage[] {
  const placed = new Map<string, PlacedPackage>();
  const names = new Set(imports().map((path) => String(/^(@[^/]+\/)?[^/]+/.exec(path)?.[0])));
  const queue = [{ folder: PACKAGE_ROOT, parents: [""], needs: [...names] }];
  for (const user of queue) {
    for (const name of user.needs) {
      const folder = findPackage(name, user.folder);
      const visible = user.parents.map((parent) => placed.get(join(parent, "node_modules", name))).find(Boolean);
      if (visible?.folder === folder) continue;
      const parents = visible ? user.parents : [""];
      const place = join(String(parents[0]), "node_modules", name);
      const { version, dependencies } = manifestOf(folder);
      placed.set(place, { name, version, folder, place });
      queue.push({ folder, parents: [place, ...parents], needs: Object.keys(dependencies) });
    }
  }
  return [...placed.values()];
}

function filesIn(folder: string, inside = ""): string[] {
  return readdirSync(join(folder, inside), { withFileTypes: true }).flatMap((entry) => {
    const path = join(inside, entry.name);
    return entry.isFile() ? path : entry.isDirectory() && path !== "node_modules" ? filesIn(folder, path) : [];
  });
}

export const trimmedImports = (): string[] => imports().filter((path) => path.startsWith(`${TRIMMED}/`));

export function packageFiles(packages: PlacedPackage[]): Files {
  const kept = new Set(trimmedImports().map((path) => `${path.slice(TRIMMED.length + 1)}.js`));
  const isNeeded = (name: string, path: string): boolean =>
    LICENSE.test(path) || (!NOT_RUN.test(path) && (name !== TRIMMED || !path.includes("/") || kept.has(path)));
  return new Map(
    packages.flatMap(({ name, folder, place }) =>
      filesIn(folder)
        .filter((path) => isNeeded(name, path))
        .map((path) => [join(place, path), join(folder, path)] as const),
    ),
  );
}
