// mypy holds the guest's code to its TypedDicts. These tests hold the TypedDicts to the client's schemas and tables.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { z } from "zod";
import { REASONS } from "../../../lanes/reasons";
import {
  ATTRIBUTE_NAMESPACE,
  GUEST_FORMATS,
  METADATA_KEYS,
  STOP_REQUESTS,
  TERMINAL_PHASES,
} from "../../../startup/contract/constants";
import { guestInputSchema } from "../../../startup/contract/input";
import * as reports from "../../../startup/contract/reports";

const STARTUP = join(__dirname, "../../../startup");

/** Flattens a JSON Schema into one line for each value that it allows, such as `.missing[].path: string`. */
function fields(schema, path = ""): string[] {
  const alternatives = schema.anyOf ?? schema.oneOf;
  if (alternatives) return alternatives.flatMap((each) => fields(each, path));
  if (schema.items) return fields(schema.items, `${path}[]`);
  if (schema.properties) {
    const kind = schema.properties.kind?.const ?? schema.properties.kind?.enum?.[0];
    const owner = kind ? `${path}(${kind})` : path;
    return Object.entries(schema.properties).flatMap(([key, value]) =>
      fields(value, `${owner}.${key}${schema.required?.includes(key) ? "" : "?"}`),
    );
  }
  if (schema.additionalProperties) return fields(schema.additionalProperties, `${path}{}`);
  return [schema.type ?? "anything"].flat().map((type) => `${path}: ${type}`);
}

const clientFields = (schema) => fields(z.toJSONSchema(schema));

/** The client has a schema each for files, links and folders. The guest has one type, in which their keys are optional. */
const withOneEntryType = (lines: string[]) => [
  ...new Set(lines.map((line) => line.replace(/^\.(?:files|links|folders)\[\](\.\w+)\??/, ".entries[]$1"))),
];

describe("the contract between the guest and the client", () => {
  let guest;

  before(() => {
    const env = { ...process.env, PYTHONPATH: STARTUP };
    guest = JSON.parse(String(execFileSync("python3", ["-B", join(__dirname, "describe_types.py")], { env })));
  });

  const schemas = {
    GuestInput: guestInputSchema,
    Status: reports.statusSchema,
    Result: reports.resultSchema,
    SentinelList: reports.sentinelListSchema,
    Curves: reports.curvesSchema,
    Detail: reports.detailSchema,
    HubManifest: reports.hubManifestSchema,
  };
  for (const [name, schema] of Object.entries(schemas)) {
    it(`${name} has the same keys and types on both sides`, () => {
      expect(fields(guest[name])).to.have.members(clientFields(schema));
    });
  }

  it("a checkpoint's manifest has the same keys and types on both sides", () => {
    expect(withOneEntryType(fields(guest.CheckpointManifest))).to.have.members(
      withOneEntryType(clientFields(reports.checkpointSchema)),
    );
  });

  it("the manifest has the same keys and types on both sides, except `hub`, which the client does not read", () => {
    const read = fields(guest.Manifest).filter((line) => !/^\.hub\b/.test(line));
    expect(withOneEntryType(read)).to.have.members(withOneEntryType(clientFields(reports.manifestSchema)));
  });

  it("the client reads the format of each file that the guest writes", () => {
    for (const name of ["status", "result", "manifest", "checkpoint", "sentinelList", "curves", "hubManifest"])
      expect(reports[`${name}Schema`].shape.format.safeParse(GUEST_FORMATS[name]).success, name).to.be.true;
  });

  it("every reason that the guest can give is in the table, as the ending of an attempt", () => {
    expect(guest.Reason.enum).to.include.members(Object.values(STOP_REQUESTS));
    for (const reason of guest.Reason.enum)
      expect(REASONS[reason]?.status, reason).to.be.oneOf(["done", "gate", "dead"]);
  });

  it("the guest can end in exactly the terminal phases", () => {
    expect(guest.TerminalPhase.enum).to.have.members([...TERMINAL_PHASES]);
  });

  it("the entry script, which cannot read JSON, spells the shared names alike", () => {
    const entry = readFileSync(join(STARTUP, "entry.sh"), "utf8");
    expect(entry).to.include(`instance/attributes/${METADATA_KEYS.attempt} `);
    expect(entry).to.include(`instance/guest-attributes/${ATTRIBUTE_NAMESPACE}/`);
    expect(/ phase=(\w+)/.exec(entry)[1]).to.be.oneOf([...TERMINAL_PHASES]);
  });
});
