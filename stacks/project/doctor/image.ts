import { resourcePath } from "../../../cloud/compute-catalog";
import { DEFAULT_IMAGE } from "../../../lanes/capacity/machines";
import type { Session } from "../../session";
import { catalogOf } from "../lookups";
import { fail, ok, unknown, warn, type Finding } from "./check";

const MEND = "Set image to one that `gcloud compute images list` shows, as projects/PROJECT/global/images/family/NAME.";

/** The paths that Google's provider takes a short form for. */
function candidates(project: string, image: string): string[] {
  if (image.startsWith("projects/")) return [image];
  if (/^(global\/images|family)\//.test(image))
    return [`projects/${project}/global/images/${image.replace("global/images/", "")}`];
  const [name, owner = project] = image.split("/").toReversed();
  return [`projects/${owner}/global/images/${name}`, `projects/${owner}/global/images/family/${name}`];
}

export async function checkImage(session: Session): Promise<Finding> {
  const { image: given, bootDiskGb } = session.options;
  const wanted = resourcePath(given ?? DEFAULT_IMAGE);
  const found = await Promise.all(
    candidates(session.site.project, wanted).map((path) => catalogOf(session).findImage(path)),
  );
  const image = found.find(Boolean);
  // The provider also looks for a bare name among Google's public images.
  if (!image && !wanted.includes("/"))
    return unknown(`The project has no image ${wanted}. It may be a public one.`, MEND);
  if (!image) return fail(`There is no image ${wanted}.`, MEND);
  const state = image.deprecated?.state ?? "ACTIVE";
  if (image.status !== "READY") return fail(`${image.name} is ${image.status}.`, MEND);
  if (!["ACTIVE", "DEPRECATED"].includes(state)) return fail(`${image.name} is ${state}.`, MEND);
  // A launch raises the disk by itself only for the default image.
  if (given && image.diskSizeGb > bootDiskGb)
    return fail(
      `${image.name} does not fit a disk of ${bootDiskGb} GB.`,
      `Set bootDiskGb to ${image.diskSizeGb} or more.`,
    );
  return state === "ACTIVE" ? ok(`${image.name} is ready.`) : warn(`${image.name} is deprecated.`, MEND);
}
