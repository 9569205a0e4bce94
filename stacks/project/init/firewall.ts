// The firewall rule that lets the nodes of a lane reach each other.
import { createHash } from "node:crypto";
import { CloudError } from "../../../cloud/http";
import { LaneError } from "../../../util/errors";
import type { Session } from "../../session";
import { catalogOf, fullPath } from "../lookups";
import { NODE_PROTOCOLS } from "../needs";
import type { SetupChanges } from "./changes";

type Firewall = NonNullable<SetupChanges["firewall"]>;

interface Wanted {
  region: string;
  serviceAccount: string;
  /** False when an administrator makes the grants, and so this rule too. */
  grants: boolean;
  /** Only a preview goes on with Compute Engine off. */
  isComputeOff: boolean;
}

async function ruleFor(session: Session, { region, serviceAccount, isComputeOff }: Wanted): Promise<Firewall> {
  const { project } = session.site;
  const { network: given = "default", subnet } = session.options;
  const ofSubnet =
    subnet && !isComputeOff
      ? await catalogOf(session).findSubnet(fullPath(project, `regions/${region}/subnetworks`, subnet))
      : undefined;
  const network = ofSubnet?.network ?? fullPath(project, "global/networks", given);
  // A project can have several networks and accounts, and each pair needs a rule of its own.
  const digest = createHash("sha256").update(`${network} ${serviceAccount}`).digest("hex").slice(0, 8);
  return { name: `lanes-nodes-${digest}`, network };
}

/**
 * Lanes of one node need no rule, and few people may change a firewall. So where the rule cannot be made, `init` goes
 * on, and this returns the advice for its note.
 */
export async function ensureFirewall(
  session: Session,
  wanted: Wanted,
  add: (firewall: Firewall) => Promise<void>,
): Promise<string | undefined> {
  const rule = await ruleFor(session, wanted);
  const [, owner, , , network] = rule.network.split("/");
  const account = wanted.serviceAccount;
  const command = `gcloud compute firewall-rules create ${rule.name} --project ${owner} --network ${network} --allow ${NODE_PROTOCOLS.join()} --source-service-accounts ${account} --target-service-accounts ${account}`;
  const advice = `For --nodes, unless the network lets its VMs reach each other already, have its administrator run \`${command}\`.`;
  try {
    if (
      !wanted.isComputeOff &&
      (await catalogOf(session).hasFirewall(`projects/${owner}/global/firewalls/${rule.name}`))
    )
      return undefined;
    // A shared network's firewall is its host project's business.
    if (!wanted.grants || owner !== session.site.project) return advice;
    await add(rule);
    return undefined;
  } catch (error) {
    if (!(error instanceof CloudError || error instanceof LaneError) || session.signal?.aborted) throw error;
    session.say(`The firewall rule ${rule.name} was not made: ${error.message}`);
    return advice;
  }
}
