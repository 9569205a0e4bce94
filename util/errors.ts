export const EXIT = {
  ok: 0,
  dead: 1,
  refused: 2,
  unverified: 3,
  unexpected: 4,
  gate: 10,
  tryAgain: 75,
  interrupted: 130,
} as const;

export interface ErrorDetails {
  /** @default EXIT.refused */
  exitCode?: number;
  /** `code` when the request must change, `infra` when the same request may work later. @default "code" */
  failureClass?: "code" | "infra";
  /** More fields for the JSON result. */
  fields?: Record<string, unknown>;
}

/** A failure that users can act on. `reason` is stable, and the message says what to do next. */
export class LaneError extends Error {
  override readonly name = "LaneError";

  constructor(
    readonly reason: string,
    note: string,
    readonly details: ErrorDetails = {},
  ) {
    super(note);
  }

  /** The same failure, with more fields for its result, and perhaps another note. */
  with(fields: Record<string, unknown>, note = this.message): LaneError {
    return new LaneError(this.reason, note, { ...this.details, fields: { ...this.details.fields, ...fields } });
  }
}

/** Like `finally`, except that a failure of `next` does not hide one of `first`. */
export async function andInAnyCase<T>(first: Promise<T>, next: () => Promise<unknown>): Promise<T> {
  await Promise.allSettled([first]);
  const [after] = await Promise.allSettled([next()]);
  const result = await first;
  if (after.status === "rejected") throw after.reason;
  return result;
}

/** Like `Promise.all`, but a failure is thrown only once all the rest have ended too. */
export async function allDespiteFailure<T>(promises: Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
