import { existsSync, mkdirSync, readdirSync, rmSync, symlinkSync, watch, writeFileSync, type FSWatcher } from "node:fs";
import { delimiter, isAbsolute, join } from "node:path";
import { quote } from "shlex";

/** The real image has only `python3`. */
const HIDDEN = "python";

function mirror(source: string, copy: string, name: string): void {
  const [original, path] = [join(source, name), join(copy, name)];
  if (name === HIDDEN) return;
  rmSync(path, { force: true });
  if (!existsSync(original)) return;
  // Python finds its packages from the path that it was started by, which a link would change.
  if (name.startsWith(HIDDEN)) writeFileSync(path, `#!/bin/sh\nexec ${quote(original)} "$@"\n`, { mode: 0o700 });
  else symlinkSync(original, path);
}

/** The host's PATH as a VM has it. Each folder that holds a `python` gives way to one with all its other programs. */
export class ImagePath {
  private readonly folders: string[];
  /** From a folder of the host to its stand-in, within the boot's folder. */
  private readonly copies = new Map<string, string>();
  private readonly watchers: FSWatcher[] = [];

  constructor(hostPath: string, bootFolder: string) {
    this.folders = [...new Set(hostPath.split(delimiter))];
    for (const [index, source] of this.folders.entries()) {
      if (!isAbsolute(source) || !existsSync(join(source, HIDDEN))) continue;
      this.copies.set(source, `path/${index}`);
      const copy = join(bootFolder, `path/${index}`);
      mkdirSync(copy, { recursive: true });
      // A setup's `pip install` adds programs to the host's folder.
      this.watchers.push(watch(source, (_, name) => name && existsSync(copy) && mirror(source, copy, name)));
      for (const name of readdirSync(source)) mirror(source, copy, name);
    }
  }

  /** The value of PATH, for a VM that sees the boot's folder at `boot`. */
  within(boot: string): string {
    const seen = (folder: string): string => (this.copies.has(folder) ? `${boot}/${this.copies.get(folder)}` : folder);
    return this.folders.map(seen).join(delimiter);
  }

  close(): void {
    for (const watcher of this.watchers) watcher.close();
  }
}
