import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { z } from "zod";

const rootAbove = (folder: string): string =>
  existsSync(join(folder, "package.json")) || folder === dirname(folder) ? folder : rootAbove(dirname(folder));

/** The folder of the installed tool. This code runs at several depths, since it is also bundled into the entry points. */
export const PACKAGE_ROOT = rootAbove(__dirname);

export const builtFile = (...path: string[]): string => join(PACKAGE_ROOT, "dist", ...path);

export const TOOL_VERSION = z
  .object({ version: z.string() })
  .parse(JSON.parse(readFileSync(join(PACKAGE_ROOT, "package.json"), "utf8"))).version;
