// What an attempt's copy on the Hub has to offer.
import { buffer } from "node:stream/consumers";
import { parseBody } from "../../../cloud/http";
import { HubRepo } from "../../../cloud/hub";
import { laneError } from "../../../lanes/errors";
import { readSecrets } from "../../../lanes/request/secrets";
import { OBJECT_NAMES } from "../../../startup/contract/constants";
import { hubManifestSchema } from "../../../startup/contract/reports";
import type { Session } from "../../session";
import { downloading } from "./folder";
import type { Listing, OfferedFile } from "./listing";

export async function listHub(
  session: Session,
  repo: string,
  issue: number,
  attemptId: string,
  node = 0,
): Promise<Listing> {
  const own = node > 0 ? `${attemptId}_node${node}` : attemptId;
  const token = readSecrets(["HF_TOKEN"], session).HF_TOKEN;
  const hub = new HubRepo(session, repo, token);
  for (const folder of ["done", "partial"].map((kind) => `issue${issue}_${kind}/${own}`)) {
    const names = (await hub.list(folder)).map((path) => path.slice(folder.length + 1));
    if (names.length === 0) continue;
    const { hubManifest } = OBJECT_NAMES;
    const manifest = names.includes(hubManifest)
      ? parseBody(await hub.stream(`${folder}/${hubManifest}`, buffer), hubManifestSchema, hubManifest)
      : undefined;
    const listed = new Set(manifest?.files.map(({ hubPath }) => hubPath));
    const unlisted = names.filter((name) => !listed.has(name)).map((name) => ({ path: name, hubPath: name }));
    const files = [...(manifest?.files ?? []), ...unlisted].map((file): OfferedFile => ({
      ...file,
      produce: downloading((consume) => hub.stream(`${folder}/${file.hubPath}`, consume)),
      // An attempt's folder is written once, and the manifest's checksum would show ranges of two versions.
      inRanges: () => Promise.resolve((range, consume) => hub.stream(`${folder}/${file.hubPath}`, consume, range)),
    }));
    return { files, links: [], folders: [], missing: manifest?.missing };
  }
  throw laneError("not_on_hub", `The dataset ${repo} has no folder for ${own}.`);
}
