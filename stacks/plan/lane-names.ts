// Names for the lanes of a matrix. Stacks and records go by them, so a name that version 0.1.0 gave must never change.
import { shortDigest } from "../../lanes/names";
import { groupBy } from "../../util/group-by";

export interface Cell {
  /** Its key in the plan's file. */
  group: string;
  /** Empty for a lane without a matrix. */
  matrix: Record<string, string>;
}

const DIGEST_LENGTH = 6;
/** The name of a further node is longer than that of node 0 by up to this much. */
const NODE_LENGTH = "n15".length;

const slug = (text: string): string =>
  text
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^-|-$/g, "");

const plainName = ({ group, matrix }: Cell): string => [group, ...Object.values(matrix).map(slug)].join("-");

function nameWithDigest({ group, matrix }: Cell, room: number): string {
  // Of a model's name, the part after the owner tells the most.
  const parts = Object.values(matrix).map((text) =>
    slug(
      text
        .replace(/^-(?=[\d.])/, "minus-")
        .split("/")
        .findLast(Boolean) ?? "",
    ),
  );
  const start = [group, ...parts.filter(Boolean)].join("-").slice(0, room - NODE_LENGTH - DIGEST_LENGTH - 1);
  return `${start.replace(/-+$/, "")}-${shortDigest(JSON.stringify([group, matrix])).slice(0, DIGEST_LENGTH)}`;
}

const lengthOf = ({ matrix }: Cell): number => Object.values(matrix).join("").length;

/**
 * A lane is named by its group and its values. If that name does not fit in `room`, or would be another's too, it gets a
 * digest of the values. Of those that share a name, the one with the shortest values keeps it, as 1 does against -1.
 */
export function nameCells<Own extends Cell>(cells: Own[], room: number): (Own & { name: string })[] {
  const groups = new Set(cells.map(({ group }) => group));
  const keepers = new Set(
    [...groupBy(cells, plainName)]
      .filter(([name]) => name.length <= room && !name.endsWith("-") && !groups.has(name))
      .map(([, same]) => same.toSorted((a, b) => lengthOf(a) - lengthOf(b))[0]),
  );
  return cells.map((cell) => {
    const isPlain = Object.keys(cell.matrix).length === 0 || keepers.has(cell);
    return { ...cell, name: isPlain ? plainName(cell) : nameWithDigest(cell, room) };
  });
}
