// Helpers for lanes of several nodes.
import { until } from "./until";

export const nodeName = (node: number, issue = 7) => `eps-issue-${issue}${node > 0 ? `n${node}` : ""}`;

/** A command that is another on each node. */
export const byNode = (...commands: string[]) =>
  `case $EPS_NODE_RANK in\n${commands.map((command, node) => `${node}) ${command} ;;`).join("\n")}\nesac`;

/** Waits by the ledger alone, so no client helps. */
export const allOff = (rig, count: number) =>
  until(`${count} VMs to be off`, () => rig.events("poweroff").length >= count);

export const reasonsOf = (verdict) => verdict.nodes.map(({ reason }) => reason);

export const vmNames = async (rig) => (await rig.compute.listInstances()).map(({ name }) => name).sort();

export const allRunning = (rig, stack = "issue-7") =>
  rig.pollUntil(
    "every workload",
    ({ nodes = [] }) => nodes.length > 1 && nodes.every(({ phase }) => phase === "workload"),
    stack,
  );
