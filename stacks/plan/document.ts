// A plan, compiled. It is plain JSON, so that it can be stored and run somewhere other than where it was written.
import type { LaneId } from "../../lanes/names";
import type { Settings } from "../../lanes/settings/sources";
import type { Warning } from "../../util/warnings";

export interface PlanLane {
  name: string;
  /** Its key in the file. The lanes of a matrix share it. */
  group: string;
  lane: LaneId;
  needs: string[];
  /** Its values of the matrix's variables. */
  matrix?: Record<string, string>;
  /** Whether it holds the lanes that need it for a decision, though it raises no gate itself. */
  gate?: boolean;
  /** Its own, the plan's defaults and the project's, merged. */
  settings: Settings;
  /** Its file and line. */
  place: string;
  /** For a single launch, which the runner treats as a plan of one lane. A plan's lanes derive theirs. */
  requestId?: string;
}

export interface Plan {
  /** That of its file, where the default code and `.env` are looked for. */
  folder: string;
  /** The path of its file. A single launch has none. */
  file?: string;
  issue: number;
  name: string;
  maxParallel: number;
  maxCost?: number;
  /** Each comes after those that it needs. */
  lanes: PlanLane[];
  /** About the file itself. */
  warnings?: Warning[];
}
