// --requirements: the file, and those that it includes, must be in the code that the VM gets.
import { isAbsolute, posix, relative } from "node:path";
import { laneError } from "../errors";
import type { CodeContents } from "./code-contents";

/** The paths in a requirements file that pip will open, from the code's root. */
function namedPaths(file: string, text: string): { path: string; isRequirements: boolean }[] {
  const lines = text.replace(/\\\r?\n/g, "").split(/\r\n?|\n/);
  return lines.flatMap((whole) => {
    const line = whole.replace(/(^|\s)#.*/, "").trim();
    const included = /^(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(["']?)([^\s"']+)\1$/.exec(line)?.[2];
    // pip reads an included file beside this one, and a project or a wheel from the working folder.
    const project = /^(?:-e\s*|--editable[\s=]+)?(\.\.?\/[^\s;[#]*)(\[.*\])?$/.exec(line)?.[1];
    const named = included ?? project;
    // A URL, a variable or a path of the image means something only on the VM.
    if (named === undefined || /^\/|[:$\\]/.test(named)) return [];
    const path = included ? posix.join(posix.dirname(file), included) : posix.normalize(named);
    return [{ path, isRequirements: included !== undefined }];
  });
}

function problemWith(path: string, code: CodeContents, mustBeFile: boolean): string | undefined {
  const place = code.locate(path);
  if (place.kind === "outside") return "is outside the code, so the VM will not have it. Move it into the code";
  if (place.kind === "folder" && mustBeFile) return "is a folder. Name the file in it";
  if (place.kind !== "missing") return undefined;
  return code.isLeftOut(path)
    ? "is not in the code that the VM gets, because git ignores it or, with --repo, it is not pushed"
    : "does not exist in the code";
}

/** `workingFolder` is the user's, from which they may have meant the path. */
export function checkRequirements(given: string, code: CodeContents | undefined, workingFolder: string): void {
  const refuse = (problem: string): never => {
    throw laneError("invalid_requirements", `--requirements ${given} ${problem}.`);
  };
  const meant = code?.checkout && relative(code.checkout, isAbsolute(given) ? given : `${workingFolder}/${given}`);
  const isElsewhere = meant && code.locate(meant).kind === "file" && code.locate(given).kind !== "file";
  if (isElsewhere) refuse(`must be a path from the code's root. Write --requirements ${meant}`);
  if (/^(\/|\.\.(\/|$))/.test(posix.normalize(given)))
    refuse("is outside the code, so the VM will not have it. Give a path from the code's root");
  if (!code) return;
  const problem = problemWith(given, code, true);
  if (problem) refuse(code.checkout || code.files.size > 0 ? problem : "is in no code: none is sent. Pass --workdir");
  // A set's loop also visits what is added to it on the way.
  const files = new Set([posix.normalize(given)]);
  for (const file of files) {
    for (const { path, isRequirements } of namedPaths(file, code.text(file))) {
      const inner = problemWith(path, code, isRequirements);
      if (inner) refuse(`cannot be installed: ${file} names ${path}, which ${inner}`);
      if (isRequirements) files.add(path);
    }
  }
}
