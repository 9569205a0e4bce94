// Packs what a VM needs into the archive that the startup script carries.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { create } from "tar";

/**
 * Writes a .tar.gz of the guest, with the paths that its files have in the folder `startup`.
 * Its bytes depend only on the files' names and contents, so every build of a commit gives the same script.
 */
export function packGuest(startup, file) {
  const modules = readdirSync(join(startup, "guest"), { recursive: true }).filter((path) => path.endsWith(".py"));
  const paths = [...modules.sort().map((path) => `guest/${path}`), "contract/constants.json", "shutdown.sh"];
  const onWriteEntry = (entry) => void (entry.stat.mode = 0o644);
  const options = { sync: true, portable: true, mtime: new Date(0), gzip: { level: 9 }, onWriteEntry };
  create({ ...options, cwd: startup, file }, paths);
}
