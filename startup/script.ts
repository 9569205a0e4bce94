import { readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { gzipSync } from "node:zlib";
import { builtFile, TOOL_VERSION } from "../util/package";
import { METADATA_KEYS, type GuestInput } from "./contract/input";

export const METADATA_VALUE_LIMIT_BYTES = 262_144;

const read = (path: string): string => readFileSync(builtFile("startup", path), "utf8");
const withoutShebang = (script: string): string => script.slice(script.indexOf("\n") + 1);

let packedGuest: string | undefined;

/** Compressed, because the metadata must also have room for the user's command and variables. */
function packGuest(): string {
  const modules = readdirSync(builtFile("startup/guest")).filter((name) => name.endsWith(".py"));
  const paths = [...modules.sort().map((name) => `guest/${name}`), "shutdown.sh"];
  const writes = paths.map((path) => `cat >"$1/${basename(path)}" <<'LANES_EOF'\n${read(path)}LANES_EOF\n`);
  return gzipSync(writes.join("")).toString("base64");
}

const unpackFunction = (): string =>
  `unpack_guest() {\n  printf %s '${(packedGuest ??= packGuest())}' | base64 -d | gzip -d | bash -s "$1"\n}\n`;

function header(attemptId: string): string {
  if (!/^[a-z0-9-]+$/.test(attemptId)) throw new Error(`Not an attempt id: ${attemptId}`);
  return `#!/bin/bash\n# Lanes ${TOOL_VERSION}\nreadonly LANES_ATTEMPT='${attemptId}'\n`;
}

/** Two lines of data, then the same static code for every lane. In base64, no user's text can be read as code. */
export function startupScript(input: GuestInput): string {
  const data = `readonly LANES_INPUT='${Buffer.from(JSON.stringify(input)).toString("base64")}'\n`;
  return header(input.attemptId) + data + unpackFunction() + withoutShebang(read("entry.sh"));
}

/** The instance metadata that makes a VM this attempt's guest. */
export function guestMetadata(input: GuestInput): Record<string, string> {
  return {
    "startup-script": startupScript(input),
    "shutdown-script": header(input.attemptId) + withoutShebang(read("shutdown.sh")),
    "enable-guest-attributes": "TRUE",
    "eps-issue": String(input.issue),
    [METADATA_KEYS.stop]: "no",
    [METADATA_KEYS.attempt]: input.attemptId,
  };
}
