// JSON Schemas for editors, made from the zod schemas that read the files.
import { z } from "zod";
import { infoOf, OPTION_KEYS, optionInfo, optionsSchema } from "../lanes/settings/options";
import { planSchema } from "../stacks/plan/schema";

const forFiles = OPTION_KEYS.filter((key) => !infoOf(key).once);
const SCHEMAS = {
  settings: z.strictObject(Object.fromEntries(forFiles.map((key) => [key, optionsSchema.shape[key]]))),
  plan: planSchema,
};

export type SchemaName = keyof typeof SCHEMAS;

export function jsonSchema(name: SchemaName): object {
  return z.toJSONSchema(SCHEMAS[name], {
    io: "input",
    target: "draft-7",
    override: ({ zodSchema, jsonSchema: json }) => {
      json.description ??= optionInfo.get(zodSchema)?.help;
      // Lanes reads every scalar as text, and one value as a list of one. An editor's YAML parser does neither.
      if (json.type === "string") Object.assign(json, { type: ["string", "number", "boolean"] });
      if (json.type === "array") Object.assign(json, { type: ["array", "string"] });
      // Defaults are held in seconds and the like, which is not how they are written.
      delete json.default;
      // zod takes a key whose value is preprocessed for one that may be absent.
      if (zodSchema === planSchema) json.required = ["issue", "lanes"];
    },
  });
}
