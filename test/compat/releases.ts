// The frozen releases, and scenarios that begin with what one of them left behind.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect } from "chai";
import { ROOT } from "../support/processes";
import { scenario } from "../support/scenario";
import { Client } from "./client";
import { readJson, thaw, writeJson } from "./fixture";

/** Set by make.ts alone. The scenarios then run on the release itself, and write down the fields of its results. */
const { LANES_COMPAT_RECORD: RECORDED_FOLDER, LANES_COMPAT_BUILD: BUILD = ROOT } = process.env;

export const RELEASES = RECORDED_FOLDER
  ? [RECORDED_FOLDER]
  : readdirSync(__dirname)
      .filter((name) => name.startsWith("format-"))
      .map((name) => join(__dirname, name));

const typeOf = (value) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);

/** Such as `{ "lanes[].kept_disk.name": "string" }`. Null gives way to any other type that a list's items have. */
export function fieldsOf(value, path = "", found = {}) {
  if (path && (found[path] ?? "null") === "null") found[path] = typeOf(value);
  if (typeOf(value) === "array") for (const item of value) fieldsOf(item, `${path}[]`, found);
  if (typeOf(value) === "object")
    for (const [key, inner] of Object.entries(value)) fieldsOf(inner, path ? `${path}.${key}` : key, found);
  return found;
}

/** Whether a field is null can depend on the moment, so null fits every type. */
export function lostFields(frozen, today) {
  const fits = (type, other) => other !== undefined && (type === other || type === "null" || other === "null");
  return Object.keys(frozen).filter((path) => !fits(frozen[path], today[path]));
}

/** A user who has just upgraded. */
export class Upgraded extends Client {
  /** The latest attempt of each lane in the fixture. */
  attempts: Record<string, string>;

  constructor(
    readonly fixture: string,
    folder: string,
  ) {
    super(BUILD, folder);
  }

  /** Checks that `result` has each field that the release gave for `what`, with the same type. */
  expectFields(what: string, result) {
    const path = join(this.fixture, "../fields.json");
    const key = `${basename(this.fixture)}: ${what}`;
    const all = existsSync(path) ? readJson(path) : {};
    if (RECORDED_FOLDER) {
      expect(all, "a fixture's command is frozen in one place only").to.not.have.any.keys(key);
      writeJson(path, Object.fromEntries(Object.entries({ ...all, [key]: fieldsOf(result) }).sort()));
    } else {
      expect(all).to.include.keys(key);
      expect(lostFields(all[key], fieldsOf(result)), `the fields that "${what}" has lost or changed`).to.deep.equal([]);
    }
    return result;
  }

  /** Like `json`, for a command line that fields.json has. */
  async frozen(line: string, code = 0, options = {}) {
    return this.expectFields(line, await this.json(line, code, options));
  }

  async logs(flags: string) {
    return (await this.exits(0, `logs ${flags}`)).stdout;
  }

  /** Fetches into a folder beside the project, which must stay as it is to be the same workload. */
  async fetch(flags: string, to: string, run = "json") {
    const result = await this[run](`fetch ${flags} --to ../${to}`);
    const path = (name: string) => join(this.folder, to, name);
    return { result, path, read: (name: string) => readFileSync(path(name), "latin1") };
  }
}

export function afterUpgrade(release: string, fixture: string, title: string, body: (user: Upgraded) => Promise<void>) {
  scenario(title, { sandbox: false }, async (rig) => {
    // The same home as the rig's, so that it shows this sandbox after a failure, and stops it.
    const user = new Upgraded(join(release, fixture), rig.folder);
    user.attempts = (await thaw(user, user.fixture)).attempts;
    await body(user);
  });
}
