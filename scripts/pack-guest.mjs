// Packs what a VM needs into the archive that the startup script carries.
import { Buffer } from "node:buffer";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipAsync } from "@gfx/zopfli";
import { Header } from "tar";

const BLOCK = 512;
/** A comment on a line of its own, a docstring, or any other triple-quoted string, which is matched only to be skipped. */
const COMMENT_OR_STRING = /^ *#.*|^( *)"""[^]*?"""|("""[^]*?""")/gm;

/**
 * Comments would take a quarter of the archive, and the user's command has to fit in the same metadata value.
 * Every line keeps its number, so a traceback from a VM matches the source. A test checks that the code is unchanged.
 */
const withoutComments = (python) =>
  python.replace(COMMENT_OR_STRING, (match, indent, otherString) => {
    if (otherString) return otherString;
    return indent === undefined ? "" : `${indent}""${match.replace(/[^\n]/g, "")}`;
  });

/** One space for each level is enough for Python. */
const withShortIndents = (python) =>
  python.replace(/("""[^]*?""")|^(?: {4})+/gm, (indent, string) => string ?? " ".repeat(indent.length / 4));

function tarEntry(path, text) {
  const content = Buffer.from(text);
  const header = new Header({
    path,
    type: "File",
    mode: 0o644,
    uid: 0,
    gid: 0,
    size: content.length,
    mtime: new Date(0),
  });
  header.encode();
  return [header.block, content, Buffer.alloc((BLOCK - (content.length % BLOCK)) % BLOCK)];
}

/**
 * Writes a .tar.gz of the guest, with the paths that its files have in the folder `startup`.
 * No file's time, mode or owner goes into it, so building a commit again gives the same script.
 */
export async function packGuest(startup, file) {
  const read = (path) => readFileSync(join(startup, path), "utf8");
  const modules = readdirSync(join(startup, "guest"), { recursive: true }).filter((path) => path.endsWith(".py"));
  const entries = [
    ...modules
      .sort()
      .map((path) => tarEntry(`guest/${path}`, withShortIndents(withoutComments(read(`guest/${path}`))))),
    ...["contract/constants.json", "shutdown.sh"].map((path) => tarEntry(path, read(path))),
  ];
  // Zopfli writes ordinary gzip, a few percent smaller than zlib's best.
  writeFileSync(
    file,
    await gzipAsync(Buffer.concat([...entries.flat(), Buffer.alloc(2 * BLOCK)]), { numiterations: 5 }),
  );
}
