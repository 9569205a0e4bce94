import { statSync } from "node:fs";
import { readEnvFile } from "../../util/files/dotenv";
import { findUpwards, isCheckoutTop, withoutReturn } from "../../util/files/text";
import type { Surroundings } from "../../util/surroundings";
import { laneError } from "../errors";

/** The path of a `.env` file, which is never sent to a lane. Its usual templates hold no secrets. */
export const ENV_FILE = /(^|\/)\.env(\.(?!example$|sample$|template$)[^/]*)?$/;

/** Every occurrence of a value is masked in what is saved, so a short one would damage unrelated files. */
const SHORTEST = 8;
const LONGEST_BYTES = 65_536;

/** `.env` is also a usual name for a Python environment. */
const isFolder = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;

/** The runner passes a secret in this variable. Under its own name, such as GOOGLE_CREDENTIALS, it could affect the runner. */
export const storedSecretVariable = (name: string): string => `LANES_STORED_SECRET_${name}`;

/** The values of the named variables: from the environment, else from the nearest `.env` within the checkout. */
export function readSecrets(
  names: string[],
  { folder, env }: Pick<Surroundings, "folder" | "env">,
): Record<string, string> {
  const given = (name: string): string | undefined => env[storedSecretVariable(name)] ?? withoutReturn(env[name]);
  const unset = names.filter((name) => !given(name));
  const path = unset.length > 0 ? findUpwards(folder, ".env", isCheckoutTop, isFolder) : undefined;
  const fromFile = path ? readEnvFile(path, unset) : undefined;
  const values = names.map((name): [string, string] => [name, given(name) || fromFile?.get(name) || ""]);
  const absent = values.filter(([, value]) => value.trim() === "").map(([name]) => name);
  if (absent.length > 0) {
    throw laneError(
      "missing_secret",
      `No value for the secret ${absent.join(", ")}. Set it in the environment or in ${path ?? ".env"}.`,
    );
  }
  const [unfit] = values.find(([, value]) => value.length < SHORTEST || Buffer.byteLength(value) > LONGEST_BYTES) ?? [];
  if (unfit)
    throw laneError("invalid_secret", `The secret ${unfit} must have between ${SHORTEST} characters and 64 KiB.`);
  return Object.fromEntries(values);
}

/** Options are stored in the open: in metadata, in the stack and in the record. */
export function refuseExposed(secrets: Record<string, string>, options: object): void {
  for (const [key, option] of Object.entries(options)) {
    const text = JSON.stringify(option ?? null);
    const [name] = Object.entries(secrets).find(([, value]) => text.includes(JSON.stringify(value).slice(1, -1))) ?? [];
    if (name)
      throw laneError(
        "secret_exposed",
        `The option ${key} holds the value of the secret ${name}. Write $${name} instead, in single quotes.`,
      );
  }
}
