import { createHash } from "node:crypto";
import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";

/** All that `cp -a` keeps of each entry below a folder, with times to the microsecond. */
export function describeTree(top: string, folder = "") {
  const tree = {};
  for (const name of readdirSync(join(top, folder)).map((each) => join(folder, each))) {
    const path = join(top, name);
    const found = lstatSync(path, { bigint: true });
    const facts = [found.mode.toString(8), String(found.mtimeNs / 1000n)];
    if (found.isSymbolicLink()) facts.push(readlinkSync(path));
    if (found.isFile()) facts.push(`${found.nlink} names`, createHash("md5").update(readFileSync(path)).digest("hex"));
    Object.assign(tree, { [name]: facts.join(" ") }, found.isDirectory() ? describeTree(top, name) : {});
  }
  return tree;
}
