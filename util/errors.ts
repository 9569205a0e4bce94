export const EXIT = { ok: 0, dead: 1, refused: 2, unverified: 3, unexpected: 4, gate: 10, tryAgain: 75 } as const;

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
}

export const infraError = (reason: string, note: string, details: ErrorDetails = {}): LaneError =>
  new LaneError(reason, note, { failureClass: "infra", ...details });
