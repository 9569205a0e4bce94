// `lanes history`: the attempts of one lane, or of all.
import { attemptTime, stackName } from "../../lanes/names";
import { whatRan, type WhatRan } from "../inspect/what-ran";
import type { Session } from "../session";
import { unknownTargetError } from "../target";
import type { ShownStatus } from "./lane-status";
import { Scan, type AttemptFilter } from "./scan";
import { attemptSpending, type AttemptSpending } from "./spending";

export interface PastAttempt extends WhatRan, Pick<ShownStatus, "status" | "phase" | "reason"> {
  lane: string;
  /** Why its record cannot be read, if it cannot. */
  note: string | null;
}

export interface HistoryResult {
  ok: true;
  /** Newest first. */
  attempts: PastAttempt[];
}

const timeOf = ({ seen, attemptId }: AttemptSpending): number => seen?.spec?.createdAt ?? (attemptTime(attemptId) || 0);

export async function history(session: Session, filter: AttemptFilter): Promise<HistoryResult> {
  const { lanes } = await new Scan(session).allAttempts(filter);
  // A lane whose attempts cannot be listed must not look like one that has none.
  const failure = lanes.find(({ latest, attempts }) => latest.error && attempts.length === 0)?.latest.error;
  if (failure) throw failure;
  if (filter.lane && !filter.since && lanes.length === 0) throw unknownTargetError(session, { lane: filter.lane });
  const attempts = lanes
    .flatMap(({ lane, attempts }) => attempts.map((each) => attemptSpending(lane, each, session.options)))
    .sort((a, b) => timeOf(b) - timeOf(a))
    .map((attempt) => {
      const { status, phase, reason, unreadable } = attempt.shown;
      return { lane: stackName(attempt.lane), status, phase, reason, note: unreadable, ...whatRan(attempt) };
    });
  return { ok: true, attempts };
}
