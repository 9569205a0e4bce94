// Compiles a plan's YAML into its document, and refuses, by line, all that can be refused before anything starts.
import { dirname } from "node:path";
import { z } from "zod";
import { laneError } from "../../lanes/errors";
import { laneId, suffixRoom } from "../../lanes/names";
import type { PlanId } from "../../lanes/record/objects";
import { checkOptions } from "../../lanes/request/resolve";
import { parseSource } from "../../lanes/settings/input-source";
import { infoOf, OPTION_KEYS } from "../../lanes/settings/options";
import { layerOf, resolveSettings, type Layer } from "../../lanes/settings/sources";
import { LaneError } from "../../util/errors";
import { readYamlFile, withoutUnset, type YamlFile } from "../../util/files/yaml";
import type { Warning } from "../../util/warnings";
import type { Session } from "../session";
import type { Plan, PlanLane } from "./document";
import { nameCells, type Cell } from "./lane-names";
import { LANE_OPTION_KEYS, laneExtras, planHead } from "./schema";

/** A lane before its options are parsed. The lanes of a matrix share all but `matrix`. */
interface Draft extends Cell {
  values: Record<string, unknown>;
  needs: string[];
  gate?: boolean;
}

const MOST_LANES = 256;
const MOST_MATRIX_VARIABLES = 32;
const mapping = z.record(z.string(), z.unknown(), "must be a mapping");

class Compiler {
  constructor(
    private readonly session: Session,
    private readonly path: string,
    private readonly file: YamlFile,
  ) {}

  refuse(keys: PropertyKey[], problem: string): LaneError {
    return laneError("invalid_plan", `${this.file.locate(...keys)}: ${problem}`);
  }

  parse<T>(schema: z.ZodType<T>, given: unknown, keys: PropertyKey[]): T {
    const parsed = schema.safeParse(given);
    if (parsed.success) return parsed.data;
    const [issue] = parsed.error.issues;
    const at = [...keys, ...(issue?.path ?? [])];
    if (issue?.code === "unrecognized_keys")
      throw this.refuse([...at, String(issue.keys[0])], `${issue.keys[0]} is not a key of a plan.`);
    const isAbsent = issue?.path.length === 1 && !(String(issue.path[0]) in Object(given));
    throw this.refuse(at, `${at.map(String).join(".")} ${isAbsent ? "is missing" : issue?.message}.`);
  }

  /** Puts the line in front of a refusal that has none. */
  at<T>(keys: PropertyKey[], work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (!(error instanceof LaneError)) throw error;
      throw error.message.startsWith(this.path)
        ? laneError("invalid_plan", error.message)
        : this.refuse(keys, error.message);
    }
  }

  /** The mapping at that path, less its keys without a value. */
  present(given: unknown, keys: PropertyKey[]): Record<string, unknown> {
    return withoutUnset(this.parse(mapping, given ?? {}, keys), (key) => this.file.isQuoted(...keys, key));
  }

  layer(values: Record<string, unknown>, keys: PropertyKey[]): Layer {
    const stray = Object.keys(values).find((key) => !LANE_OPTION_KEYS.some((each) => each === key));
    if (stray) throw this.refuse([...keys, stray], `${stray} is not an option of a plan's lane.`);
    return { values, folder: dirname(this.path), describe: (key) => `${this.file.locate(...keys, key)}: ${key}` };
  }

  /** A matrix's values become variables, and so never pass through a shell. */
  combinations(group: string, matrix: Record<string, string[]>): Cell["matrix"][] {
    const keys = ["lanes", group, "matrix"];
    if (Object.keys(matrix).length > MOST_MATRIX_VARIABLES)
      throw this.refuse(keys, `a matrix may have ${MOST_MATRIX_VARIABLES} variables at most.`);
    if (Object.values(matrix).reduce((count, values) => count * values.length, 1) > MOST_LANES)
      throw this.refuse(keys, `a plan may have ${MOST_LANES} lanes at most.`);
    return Object.entries(matrix).reduce<Cell["matrix"][]>(
      (earlier, [key, values]) => {
        const twice = values.find((each, index) => values.indexOf(each) < index);
        if (twice !== undefined)
          throw this.refuse([...keys, key], `${key} has the value ${JSON.stringify(twice)} twice.`);
        return earlier.flatMap((others) => values.map((each) => ({ ...others, [key]: each })));
      },
      [{}],
    );
  }

  /** Names every lane before any option is parsed, so that a plan that is too large is refused at once. */
  drafts(issue: number, given: Record<string, unknown>): (Draft & { name: string })[] {
    const drafts: Draft[] = [];
    for (const [group, entry] of Object.entries(given)) {
      const keys = ["lanes", group];
      const { needs, matrix, gate, ...values } = this.present(withoutUnset({ entry }).entry, keys);
      const extras = this.parse(z.object(laneExtras), { needs, matrix, gate }, keys);
      const shared = { group, values, needs: [...new Set(extras.needs)], gate: extras.gate ?? false };
      drafts.push(...this.combinations(group, extras.matrix ?? {}).map((each) => ({ ...shared, matrix: each })));
      if (drafts.length > MOST_LANES) throw this.refuse(keys, `a plan may have ${MOST_LANES} lanes at most.`);
    }
    const named = nameCells(drafts, suffixRoom(this.session.namePrefix, issue));
    const clash = named.find(({ name }, index) => named.findIndex((other) => other.name === name) < index);
    if (clash)
      throw this.refuse(["lanes", clash.group], `the name ${clash.name} would belong to two lanes. Rename one.`);
    return named;
  }

  laneOf(issue: number, { values, ...draft }: Draft & { name: string }, defaults: Layer): PlanLane {
    const keys = ["lanes", draft.group];
    const folder = dirname(this.path);
    return this.at(keys, () => {
      const settings = resolveSettings([
        { values: { env: draft.matrix }, folder, describe: () => `${this.file.locate(...keys, "matrix")}: matrix` },
        this.layer(values, keys),
        defaults,
        layerOf(this.session, folder),
      ]);
      const lane = laneId(issue, draft.name);
      checkOptions(this.session, lane, settings.options);
      return { ...draft, lane, settings, place: this.file.locate(...keys) };
    });
  }

  /** Turns the names of matrices into those of their lanes, and puts each lane after its needs. */
  order(lanes: PlanLane[]): PlanLane[] {
    const ordered = new Map<string, PlanLane>();
    const visit = (lane: PlanLane, trail: string[]): void => {
      const keys = ["lanes", lane.group, "needs"];
      if (trail.includes(lane.name))
        throw this.refuse(
          keys,
          `these lanes need each other in a cycle: ${[...trail.slice(trail.indexOf(lane.name)), lane.name].join(" → ")}.`,
        );
      if (ordered.has(lane.name)) return;
      const needed = lane.needs.flatMap((need) => {
        const found = lanes.filter(({ name, group }) => need === name || need === group);
        if (found.length === 0)
          throw this.refuse(keys, `${lane.group} needs ${JSON.stringify(need)}, which is no lane of this plan.`);
        return found;
      });
      // Plans for 0.1.0 may name a needed lane's attempt as an input too. The need then wins.
      const inputs = Object.entries(lane.settings.options.input ?? {});
      const [clash] =
        inputs.find(
          ([key, source]) => needed.some(({ name }) => name === key) && parseSource(source)?.kind !== "lane",
        ) ?? [];
      if (clash)
        throw this.refuse(keys, `${lane.group} needs the lane ${clash} and has an input of that name. Rename one.`);
      for (const each of needed) visit(each, [...trail, lane.name]);
      ordered.set(lane.name, { ...lane, needs: [...new Set(needed.map(({ name }) => name))] });
    };
    for (const lane of lanes) visit(lane, []);
    return [...ordered.values()];
  }
}

/** lanes.yaml refuses these. A plan only warns of them, because plans that were written for 0.1.0 may hold them. */
function oneOffDefaults(defaults: Layer): Warning[] {
  const { options } = resolveSettings([defaults]);
  return OPTION_KEYS.filter((key) => infoOf(key).once && options[key]).map((key) => ({
    code: "one_off_default",
    note: `${defaults.describe(key)} is meant for one command, and here it applies to every lane at every run. Remove it from defaults.`,
  }));
}

/** Reads no more of the file than says which plan it is. */
export function identifyPlan(session: Session, path: string): PlanId {
  const file = readYamlFile(path, "invalid_plan");
  const compiler = new Compiler(session, path, file);
  const id = compiler.parse(z.object({ issue: planHead.issue, name: planHead.name }), file.values, []);
  compiler.at(["issue"], () => laneId(id.issue));
  return id;
}

export function compilePlan(session: Session, path: string): Plan {
  const file = readYamlFile(path, "invalid_plan");
  const compiler = new Compiler(session, path, file);
  const {
    defaults,
    lanes: groups,
    ...head
  } = compiler.parse(z.strictObject({ ...planHead, defaults: mapping.default({}), lanes: mapping }), file.values, []);
  compiler.at(["issue"], () => laneId(head.issue));
  const shared = compiler.layer(compiler.present(defaults, ["defaults"]), ["defaults"]);
  const lanes = compiler.drafts(head.issue, groups).map((draft) => compiler.laneOf(head.issue, draft, shared));
  if (lanes.length === 0) throw compiler.refuse(["lanes"], "the plan has no lanes.");
  const warnings = oneOffDefaults(shared);
  for (const { note, code } of warnings) session.warn(note, code);
  return { folder: dirname(path), file: path, ...head, lanes: compiler.order(lanes), warnings };
}
