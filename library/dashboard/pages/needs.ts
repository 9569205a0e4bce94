// What needs a person, on the first page: gates, evidence that will expire, leaks and stalled lanes.
import { laneWord, stackName, tryParseStackName } from "../../../lanes/names";
import { gateCommands } from "../../../lanes/state/next-step";
import { sentinelsOf } from "../../../lanes/state/sentinels";
import { classify } from "../../../lanes/state/verdict";
import type { Gate, Overview } from "../../../stacks/dashboard/overview";
import type { LaneSpending } from "../../../stacks/fleet/spending";
import type { AuditRecord } from "../../../stacks/janitor/findings";
import { formatDuration } from "../../../util/duration";
import { html } from "../html";
import { attemptLink, hourly, noteOf, planLink, problem, type Need } from "./parts";

function ofGate({ seen, plan, openGate, unreadableDecision: unreadable }: Gate, now: number): Need[] {
  if (!openGate) return [];
  const lane = stackName(seen.lane);
  const waited = formatDuration(Math.max(0, now - (classify(seen).ending?.endedAt ?? now)));
  const notes = sentinelsOf(seen).filter((each) => each.blocks_pipeline);
  return [
    {
      id: `gate-${lane}`,
      title: html`<a href="${attemptLink(seen)}">${lane}</a> waits at the gate ${openGate}`,
      body: html`<p class="dim">It has waited for ${waited}.${plan === "unknown" ? " If a plan launched it, FILE is that plan's file." : plan && html` It holds up <a href="${planLink(plan)}">the plan “${plan.name}”</a>.`}</p>${notes.map(noteOf)}${unreadable && problem(`Its decision is unreadable: ${unreadable}`)}`,
      commands: gateCommands(lane, plan),
    },
  ];
}

function ofLeak(leak: AuditRecord): Need {
  const { kind, name, zone, reason, note, attempt_id: attemptId, hourly_usd, expires_at, action } = leak;
  const lane = tryParseStackName(leak.lane ?? "");
  const isUnsaved = reason === "unsaved-evidence" || reason === "evidence-expired";
  const rescue = isUnsaved && lane && attemptId ? [`lanes rescue ${laneWord(lane)} --attempt ${attemptId}`] : [];
  const bills =
    hourly_usd !== 0 && ` Its price is ${hourly_usd === null ? "not known" : `up to ${hourly(hourly_usd)}`}.`;
  return {
    id: `leak-${kind}-${zone}-${name}`,
    title: html`${isUnsaved ? "Unsaved evidence" : "Leak"}: the ${kind} ${lane && attemptId ? html`<a href="${attemptLink({ lane, attemptId })}">${name}</a>` : name} <small>${reason}</small>`,
    body: html`<p>${note}${bills}${expires_at && ` It is kept until ${expires_at}.`}${leak.classification === "unmanaged" && " Lanes did not make it, and will not delete it."}</p>`,
    commands: [...rescue, ...(action === "would-delete" ? ["lanes audit --delete"] : [])],
  };
}

function ofStall({ lane, shown, attempts }: LaneSpending): Need[] {
  const last = attempts.at(-1);
  if (!last || shown?.status !== "stalled" || shown.unreadable) return [];
  return [
    {
      id: `stall-${stackName(lane)}`,
      title: html`<a href="${attemptLink(last)}">${stackName(lane)}</a> has stalled <small>${shown.reason}</small>`,
      body: html`<p>${last.seen && classify(last.seen).note}</p>`,
      commands: [`lanes logs ${laneWord(lane)} --tail 50`, `lanes cancel ${laneWord(lane)}`],
    },
  ];
}

export function needsOf({ gates, leaks, lanes, runnerProblem, now }: Overview): Need[] {
  const runner = {
    id: "runner",
    title: "The runner",
    body: html`<p>${runnerProblem}</p>`,
    commands: ["lanes runner status"],
  };
  const unknown = { id: "leaks", title: "Leaks are not known", commands: ["lanes audit"] };
  return [
    ...(typeof leaks === "string" ? [{ ...unknown, body: problem(leaks) }] : leaks.map(ofLeak)),
    ...[...gates.values()].flatMap((gate) => ofGate(gate, now)),
    ...lanes.flatMap(ofStall),
    ...(runnerProblem ? [runner] : []),
  ];
}
