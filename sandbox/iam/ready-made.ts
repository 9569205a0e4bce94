// A rehearsal needs no `lanes init`, and then there are no grants to enforce. So that it is no kinder than a prepared
// project, the ready-made buckets and the secrets have rules of their own. A test compares them with the grants of `init`.
import { BUCKET, RUNNER_BUCKET } from "../address";

const IN_AN_ATTEMPT = /^issue-[^/]*\/att-[^/]*\/(?!(spec|ack|teardown|decision)\.json$)./s;

/** Whether a VM whose account has no policies here may do that to the resource of that name. */
export function readyMadeAllows(permission: string, name: string): boolean {
  const [, bucket, object = ""] = /^projects\/_\/buckets\/([^/]+)(?:\/objects\/(.*))?$/s.exec(name) ?? [];
  if (bucket !== BUCKET) return bucket !== RUNNER_BUCKET && !name.includes("/secrets/lanes-work-");
  return ["storage.objects.get", "storage.objects.list"].includes(permission) || IN_AN_ATTEMPT.test(object);
}
