// What the Cloud Run job tells each of its executions. Only someone who may change the job can change it.
import { z } from "zod";

export const SETTINGS_VARIABLE = "LANES_RUNNER";

const sha256 = z.string().regex(/^[0-9a-f]{64}$/);

export const jobSettingsSchema = z.object({
  project: z.string(),
  bucket: z.string(),
  job: z.string(),
  home: z.string(),
  stateBackend: z.string(),
  namePrefix: z.string(),
  bundle: z.object({ lanes: sha256, packages: sha256, toolchain: sha256 }),
  toolchain: z.object({
    kind: z.enum(["path", "conda-forge", "official"]),
    emptyPassphraseSalt: z.string().optional(),
  }),
  /** Cloud Run ends an execution after that long. */
  seconds: z.number(),
});
export type JobSettings = z.infer<typeof jobSettingsSchema>;

/** Within the runner's home. */
export const archivePath = (digest: string): string => `bundle/${digest}.tar.gz`;
/** Within the unpacked bundle. */
export const TOOLCHAIN_FOLDER = "toolchain";
