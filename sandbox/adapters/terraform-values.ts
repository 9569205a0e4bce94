// Turns Pulumi's property names and shapes into those of the provider's schema, and back.
import { ExtData } from "@msgpack/msgpack";
import pluralize from "pluralize";
import type { Properties } from "./provider";

/** A Terraform type, such as `"string"` or `["list", ["object", {…}]]`. */
type Type = string | [kind: string, inner: Type | Record<string, Type>];

export interface Block {
  attributes: { name: string; type: Type; computed: boolean }[];
  children: { name: string; block: Block; single: boolean; maxItems: number }[];
}

const PULUMI_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";
const camelCase = (name: string): string => name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
const isList = (type: Type): boolean => Array.isArray(type) && ["list", "set"].includes(type[0]);
const attributeName = ({ name, type }: Block["attributes"][number]): string =>
  camelCase(isList(type) ? pluralize(name) : name);
const childName = ({ name, single, maxItems }: Block["children"][number]): string =>
  camelCase(single || maxItems === 1 ? name : pluralize(name));

/** Renames the fields of objects inside an attribute, but never the keys of a map, which are the user's. */
function convert(value: unknown, type: Type, direction: "in" | "out"): unknown {
  if (value === PULUMI_UNKNOWN) return new ExtData(0, new Uint8Array(1));
  if (value === null || value === undefined) return null;
  if (typeof type === "string") return type === "number" ? Number(value) : value;
  if (isList(type)) return (value as unknown[]).map((item) => convert(item, type[1] as Type, direction));
  if (type[0] === "map") {
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, convert(item, type[1] as Type, direction)]),
    );
  }
  const fields = Object.entries(type[1] as Record<string, Type>).map(([name, inner]) => {
    const [from, to] = direction === "in" ? [camelCase(name), name] : [name, camelCase(name)];
    return [to, convert((value as Properties)[from], inner, direction)];
  });
  return Object.fromEntries(fields);
}

/** Pulumi's bridge shows a list of at most one item as that item. The protocol gives that limit only for blocks. */
const isSingleItem = (block: Block, name: string): boolean =>
  name === "resource_policies" && block.attributes.some((each) => each.name === "machine_type");

/** Every attribute is present: null when unset, and `[]` for an absent block. */
export function toTerraform(block: Block, properties: Properties): Properties {
  const known = [...block.attributes.map(attributeName), ...block.children.map(childName)];
  const stray = Object.keys(properties).find((key) => !known.includes(key) && !key.startsWith("__"));
  if (stray) throw new Error(`Google's provider has no property ${stray} here`);
  const attributes = block.attributes.map((each) => {
    const value = properties[attributeName(each)];
    return [each.name, convert(value && isSingleItem(block, each.name) ? [value].flat() : value, each.type, "in")];
  });
  const children = block.children.map((child) => {
    const items = ([properties[childName(child)] ?? []].flat() as Properties[]).map((item) =>
      toTerraform(child.block, item),
    );
    return [child.name, child.single ? (items[0] ?? null) : items];
  });
  return Object.fromEntries([...attributes, ...children]) as Properties;
}

export function toPulumi(block: Block, state: Properties): Properties {
  const attributes = block.attributes.map((each) => {
    const value = convert(state[each.name], each.type, "out");
    return [attributeName(each), isSingleItem(block, each.name) ? ((value as unknown[] | null)?.[0] ?? null) : value];
  });
  const children = block.children.map((child) => {
    const items = ([state[child.name] ?? []].flat() as Properties[]).map((item) => toPulumi(child.block, item));
    return [childName(child), child.single || child.maxItems === 1 ? (items[0] ?? null) : items];
  });
  return Object.fromEntries([...attributes, ...children].filter(([, value]) => value !== null)) as Properties;
}

/** What Terraform proposes to a provider: the config, with computed attributes that it leaves unset as they were. */
export function propose(block: Block, prior: Properties | null | undefined, config: Properties): Properties {
  const proposed = { ...config };
  for (const { name, computed } of block.attributes) if (computed) proposed[name] ??= prior?.[name] ?? null;
  for (const child of block.children.filter(({ single }) => !single)) {
    const before = prior?.[child.name] as Properties[] | undefined;
    proposed[child.name] = (config[child.name] as Properties[]).map((item, index) =>
      propose(child.block, before?.[index], item),
    );
  }
  return proposed;
}
