// What `show` and `history` both say of an attempt.
import { roundUsd } from "../../lanes/capacity/prices";
import { attemptTime } from "../../lanes/names";
import { machineOffAt } from "../../lanes/state/cost";
import { metricsOf } from "../../lanes/state/metrics";
import { nodesOf } from "../../lanes/state/nodes";
import { classify, isFinal } from "../../lanes/state/verdict";
import { isoTime } from "../../util/clock";
import type { AttemptSpending } from "../fleet/spending";

export type WhatRan = ReturnType<typeof whatRan>;

/** What is not known, as of an attempt whose record cannot be read, is null. */
// eslint-disable-next-line @typescript-eslint/explicit-function-return-type -- the literal is the type's definition
export function whatRan({ attemptId, seen, cost }: AttemptSpending) {
  const { spec } = seen ?? {};
  const verdict = seen && classify(seen);
  const launchedAt = spec?.createdAt ?? attemptTime(attemptId);
  const endedAt = seen && verdict && isFinal(verdict) ? (verdict.ending?.endedAt ?? machineOffAt(seen)) : undefined;
  return {
    attempt_id: attemptId,
    exit_code: verdict?.ending?.exitCode ?? null,
    command: spec?.guest.command ?? null,
    code: spec?.guest.code ?? null,
    env: spec?.guest.env ?? null,
    owner: spec?.owner ?? null,
    intent: spec?.intent ?? null,
    machine_type: spec?.machineType ?? seen?.instance?.machineType ?? null,
    node_count: seen ? nodesOf(seen).length : null,
    provisioning_model: spec?.provisioningModel ?? null,
    launched_at: launchedAt ? isoTime(launchedAt) : null,
    ended_at: endedAt ? isoTime(endedAt) : null,
    /** How long its machine was on. */
    duration_seconds: Math.round(cost.spans.reduce((sum, { from, to }) => sum + to - from, 0)),
    usd: cost.usd && roundUsd(cost.usd.total),
    metrics: seen ? metricsOf(seen) : {},
  };
}
