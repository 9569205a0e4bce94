import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { chmodSync, cpSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "chai";
import { packGuest } from "../../../scripts/pack-guest.mjs";
import { METADATA_VALUE_LIMIT_BYTES, startupScript } from "../../../startup/script";

const STARTUP = join(__dirname, "../../../startup");
const IMPORT_ALL = `
import importlib, pkgutil, guest
for module in pkgutil.walk_packages(guest.__path__, "guest."):
    if module.name != "guest.__main__":
        importlib.import_module(module.name)
`;

/** Prints each module's syntax tree, less its docstrings, with the line of each node. */
const PRINT_CODE = `
import ast, pathlib
for path in sorted(pathlib.Path("guest").rglob("*.py")):
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(node) is not None:
            del node.body[0]
    print(path, ast.dump(tree), [getattr(node, "lineno", 0) for node in ast.walk(tree)])
`;

const modulesIn = (folder: string) =>
  readdirSync(join(folder, "guest"), { recursive: true, encoding: "utf8" }).filter((path) => path.endsWith(".py"));

describe("the guest's archive", () => {
  let folder: string;
  const script = () => startupScript({ attemptId: "att-1" });
  const archive = () => Buffer.from(/printf %s '([A-Za-z0-9+/=]+)'/.exec(script())[1], "base64");

  beforeEach(() => (folder = mkdtempSync(join(tmpdir(), "lanes-archive-"))));
  afterEach(() => rmSync(folder, { recursive: true }));

  it("holds every module, and they all import with only the standard library", () => {
    execFileSync("tar", ["-xzmf", "-", "-C", folder], { input: archive() });
    expect(modulesIn(folder)).to.have.members(modulesIn(STARTUP));
    execFileSync("python3", ["-B", "-E", "-S", "-c", IMPORT_ALL], { cwd: folder });
  });

  it("has the source's code on the same lines, though not its comments", () => {
    execFileSync("tar", ["-xzmf", "-", "-C", folder], { input: archive() });
    const code = (cwd: string) =>
      execFileSync("python3", ["-c", PRINT_CODE], { cwd, encoding: "utf8", maxBuffer: 1 << 26 }).split("\n");
    expect(code(folder)).to.deep.equal(code(STARTUP));
    expect(readFileSync(join(folder, "guest/supervisor.py"), "utf8")).to.not.match(/^ *(#|""")/m);
  });

  it("has the same bytes whatever the files' times, modes and place", async () => {
    cpSync(STARTUP, join(folder, "copy"), { recursive: true });
    chmodSync(join(folder, "copy/guest/config.py"), 0o700);
    await packGuest(join(folder, "copy"), join(folder, "guest.tar.gz"));
    expect(readFileSync(join(folder, "guest.tar.gz")).equals(archive())).to.be.true;
  });

  it("leaves room in the metadata for 100 KB of the user's command and variables", () => {
    // Random printable characters, since no text compresses worse.
    const noise = createHash("shake256", { outputLength: 100_000 }).update("seed").digest();
    const command = Buffer.from(noise.map((byte) => 32 + (byte % 95))).toString();
    const large = startupScript({ attemptId: "att-1", command });
    expect(Buffer.byteLength(large)).to.be.below(METADATA_VALUE_LIMIT_BYTES);
  });
});
