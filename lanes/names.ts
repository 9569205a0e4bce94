import { createHash, randomInt } from "node:crypto";
import { laneError } from "./errors";

export interface LaneId {
  issue: number;
  suffix?: string;
}

const NAME_LIMIT = 63;
const SUFFIX_LIMIT = 43;
const ISSUE = /^[1-9]\d{0,8}$/;
const SUFFIX = /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/;
/** The old dispatcher's ids fit too, so that its VMs can be read and ended. */
export const ATTEMPT_ID = /^att-[a-z0-9-]{1,59}$/;

/** Labels keep `eps` whatever the name prefix is, so that one filter finds every lane. */
export const LABEL = {
  managedBy: "managed-by",
  issue: "eps-issue",
  lane: "eps-lane",
  attempt: "eps-attempt",
  intent: "eps-intent",
  owner: "eps-owner",
  workload: "eps-workload",
  /** On the VMs of an attempt that has several: the node's number. */
  node: "eps-node",
  /** On a VM that finishes another's save. */
  rescue: "eps-rescue",
  /** On a snapshot: epoch seconds. */
  expires: "eps-expires",
} as const;
const MANAGER = "eps";

export function laneId(issue: string | number, suffix?: string): LaneId {
  if (!ISSUE.test(String(issue))) {
    throw laneError("invalid_issue", `The issue must be a positive whole number, not ${JSON.stringify(issue)}.`);
  }
  if (suffix === undefined) return { issue: Number(issue) };
  if (!SUFFIX.test(suffix) || suffix.length > SUFFIX_LIMIT) {
    const rule = `lower-case letters, digits and inner hyphens, ${SUFFIX_LIMIT} at most`;
    throw laneError("invalid_lane_suffix", `The lane suffix ${JSON.stringify(suffix)} is not valid: use ${rule}.`);
  }
  return { issue: Number(issue), suffix };
}

export const checkIssue = (given: string | number | undefined): number | undefined =>
  given === undefined ? undefined : laneId(given).issue;

export function checkAttemptId(given: string | undefined): string | undefined {
  if (given === undefined || ATTEMPT_ID.test(given)) return given;
  throw laneError("unknown_attempt", `${JSON.stringify(given)} is not an attempt's id.`);
}

export const stackName = ({ issue, suffix }: LaneId): string =>
  suffix ? `issue-${issue}-${suffix}` : `issue-${issue}`;

export function tryParseStackName(name: string): LaneId | undefined {
  const [, issue = "", suffix] = /^issue-(\d+)(?:-(.*))?$/s.exec(name) ?? [];
  const isValid = ISSUE.test(issue) && (suffix === undefined || (SUFFIX.test(suffix) && suffix.length <= SUFFIX_LIMIT));
  return isValid ? laneId(issue, suffix) : undefined;
}

export function parseStackName(name: string): LaneId {
  const lane = tryParseStackName(name);
  if (lane) return lane;
  const form = "issue-N or issue-N-suffix, where the suffix has lower-case letters, digits and inner hyphens";
  throw laneError("invalid_stack_name", `The stack name ${JSON.stringify(name)} names no lane: use ${form}.`);
}

/** A lane as one word: `7`, `7-gpu` or `issue-7-gpu`. */
export function parseLane(word: string): LaneId {
  const [, issue, suffix] = /^(?:issue-)?(\d+)(?:-(.*))?$/s.exec(word) ?? [];
  if (issue !== undefined) return laneId(issue, suffix);
  throw laneError("usage", `${JSON.stringify(word)} names no lane. Write it as 7, 7-gpu or issue-7-gpu.`);
}

/** The shortest name of a lane, for advice that can be pasted. */
export const laneWord = (lane: LaneId): string => stackName(lane).slice("issue-".length);

/** How many characters a suffix may have, so that the name of the lane's VM is valid. */
export const suffixRoom = (prefix: string, issue: number): number =>
  Math.min(SUFFIX_LIMIT, NAME_LIMIT - `${prefix}-${stackName({ issue })}-`.length);

function checkedName(name: string): string {
  if (name.length <= NAME_LIMIT) return name;
  const advice = "Shorten the lane suffix or the setting namePrefix.";
  throw laneError("invalid_lane_suffix", `The VM's name, ${name}, would be over ${NAME_LIMIT} characters. ${advice}`);
}

export const instanceName = (prefix: string, lane: LaneId): string => checkedName(`${prefix}-${stackName(lane)}`);

/**
 * Node 1 of `eps-issue-7-gpu` is `eps-issue-7n1-gpu`. Anything at the end of the name could be another lane's suffix,
 * and anything before `issue-` would fall outside the grant with which a VM deletes itself.
 */
function afterIssue(leader: string, { suffix }: LaneId, text: string): string {
  const at = leader.length - (suffix ? suffix.length + 1 : 0);
  return leader.slice(0, at) + text + leader.slice(at);
}

/** `leader` is the name of node 0. */
export const nodeName = (leader: string, lane: LaneId, node: number): string =>
  node === 0 ? leader : afterIssue(leader, lane, `n${node}`);

export const nodeNames = (prefix: string, lane: LaneId, nodes: number): string[] =>
  Array.from({ length: nodes }, (_, node) => checkedName(nodeName(instanceName(prefix, lane), lane, node)));

/** A regular expression for the names of all of a lane's nodes. */
export const nodeNamePattern = (leader: string, lane: LaneId): string => afterIssue(leader, lane, "(n[0-9]+)?");

interface Labelled {
  name: string;
  labels: Record<string, string>;
}

/** Which node a VM, a disk or a snapshot belongs to. */
export const nodeNumberOf = ({ labels }: Labelled): number =>
  Number(/^\d\d?$/.exec(labels[LABEL.node] ?? "")?.[0] ?? 0);

/** For a VM that is no further node of a lane, it is its own name. */
export function leaderNameOf(vm: Labelled): string {
  const [node, suffix] = [nodeNumberOf(vm), attemptRunBy(vm)?.lane.suffix];
  const ending = suffix ? `-${suffix}` : "";
  const own = `n${node}${ending}`;
  return node > 0 && vm.name.endsWith(own) ? vm.name.slice(0, -own.length) + ending : vm.name;
}

export function newAttemptId(now = new Date()): string {
  const stamp = now.toISOString().replace(/[-:]/g, "").slice(0, 15).replace("T", "-");
  return `att-${stamp}-${randomInt(36 ** 5)
    .toString(36)
    .padStart(5, "0")}`;
}

/** In epoch seconds. */
export const attemptTime = (attemptId: string): number =>
  Date.parse(attemptId.replace(/^att-(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d).*/, "$1-$2-$3T$4:$5:$6Z")) / 1000;

export const regionOf = (zone: string): string => zone.slice(0, zone.lastIndexOf("-"));

export const shortDigest = (text: string): string => createHash("sha256").update(text).digest("hex").slice(0, 32);

/** An email address does not fit a label, so the label is its readable start and a digest of all of it. */
export const ownerLabel = (principal: string): string =>
  `${principal
    .toLowerCase()
    .replace(/@.*/s, "")
    .replace(/[^a-z0-9]/g, "-")
    .slice(0, 40)}-${shortDigest(principal).slice(0, 12)}`;

export const secretId = (attemptId: string, variable: string): string => `lanes-${attemptId}-${variable}`;
/** VMs can read only the secrets of attempts, so these are out of their reach. */
export const submittedSecretId = (revision: string, variable: string): string => `lanes-work-${revision}-${variable}`;
const ofNode = (node: number): string => (node > 0 ? `-n${node}` : "");
export const snapshotName = (attemptId: string, node = 0): string =>
  `lanes-${attemptId}${ofNode(node)}`.slice(0, NAME_LIMIT).replace(/-+$/, "");
export const placementPolicyName = (attemptId: string): string => `lanes-${attemptId}`;
/** For a disk that a launch finds under its VM's name. */
export const leftoverSnapshotName = (diskId: string): string => `lanes-disk-${diskId}`;
export const rescueName = (attemptId: string, node = 0): string => `lanes-rescue-${attemptId}${ofNode(node)}`;

/** The labels of everything that belongs to one attempt, or to one of its several nodes. */
export const attemptLabels = (lane: LaneId, attemptId: string, node?: number): Record<string, string> => ({
  [LABEL.managedBy]: MANAGER,
  [LABEL.issue]: String(lane.issue),
  [LABEL.lane]: stackName(lane),
  [LABEL.attempt]: attemptId,
  ...(node !== undefined && { [LABEL.node]: String(node) }),
});

/** The attempt that a resource provably belongs to. The old dispatcher set no lane label, so its VMs go by their names. */
export function attemptOf({ name, labels }: Labelled): { lane: LaneId; attemptId: string } | undefined {
  const attemptId = labels[LABEL.attempt] ?? "";
  const lane = tryParseStackName(labels[LABEL.lane] ?? name.replace(/^eps-/, ""));
  return labels[LABEL.managedBy] === MANAGER && ATTEMPT_ID.test(attemptId) && lane ? { lane, attemptId } : undefined;
}

export const regionOfSubnet = (subnet: string | undefined): string | undefined =>
  /regions\/([^/]+)/.exec(subnet ?? "")?.[1];

/** A rescue's VM has the labels of the attempt that it saves, and is not that attempt's VM. */
export const attemptRunBy = (vm: Labelled): ReturnType<typeof attemptOf> =>
  vm.labels[LABEL.rescue] ? undefined : attemptOf(vm);
