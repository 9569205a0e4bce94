// The secrets of submitted work. Each launch copies from them what its own VM may read.
import pLimit from "p-limit";
import type { Secret } from "../../cloud/secret-manager";
import type { Context } from "../../lanes/context";
import { laneError } from "../../lanes/errors";
import { shortDigest, submittedSecretId } from "../../lanes/names";
import { storedSecretVariable } from "../../lanes/request/secrets";
import type { Environment } from "../../util/surroundings";
import { runnerId } from "./installation";
import type { Submission } from "./work";

/** Google removes them after this long, should their work never end. */
const LIFETIME_DAYS = 90;
const PARALLEL_SECRETS = 8;
const LABEL = { runner: "eps-runner", revision: "eps-revision" };

const forEach = <T>(names: string[], work: (name: string) => Promise<T>): Promise<T[]> => {
  const limit = pLimit(PARALLEL_SECRETS);
  return Promise.all(names.map((name) => limit(work, name)));
};

export const digestOfSecrets = (revision: string, values: Record<string, string>): string =>
  shortDigest(JSON.stringify([revision, Object.entries(values).sort()]));

export async function storeSecrets(
  context: Context,
  revision: string,
  values: Record<string, string>,
  region: string | undefined,
): Promise<void> {
  const labels = { [LABEL.runner]: runnerId(context), [LABEL.revision]: revision };
  await forEach(Object.keys(values), (name) =>
    context.cloud.secrets.put(
      submittedSecretId(revision, name),
      String(values[name]),
      labels,
      LIFETIME_DAYS * 86_400,
      region,
    ),
  );
}

/** As the variables in which a launch looks for them. */
export async function loadSecrets({ cloud }: Context, { revision }: Submission, names: string[]): Promise<Environment> {
  const load = async (name: string): Promise<[string, string]> => {
    const value = await cloud.secrets.read(submittedSecretId(revision, name));
    if (value !== undefined) return [storedSecretVariable(name), value];
    const note = `The stored secret ${name} is gone, as it is after ${LIFETIME_DAYS} days. Submit the work again.`;
    throw laneError("missing_secret", note);
  };
  return Object.fromEntries(await forEach(names, load));
}

export async function deleteSecrets({ cloud }: Context, { revision, secrets }: Submission): Promise<void> {
  await forEach(secrets, (name) => cloud.secrets.delete(submittedSecretId(revision, name)));
}

/** Nothing for a secret that is not of this runner's work. */
export const revisionOf = (context: Context, { labels }: Secret): string | undefined =>
  labels[LABEL.runner] === runnerId(context) ? labels[LABEL.revision] : undefined;
