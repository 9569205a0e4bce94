// How --help groups commands and options. The common ones come first.
import { Help, type Command, type Option } from "commander";
import { flagOf, infoOf, keysIn } from "../lanes/settings/options";

export const HEADINGS = {
  common: "Common options:",
  lane: "Naming the lane:",
  site: "Where, and output:",
};

const COMMON_IN_LAUNCH = [
  ...["--intent", "--gpu", "--follow", "--wait", "--detach", "--dry-run", "--env", "--secret", "--input"],
  ...["--requirements", "--checkpoint", "--retries", "--max-run-duration", "--max-cost"],
];

/** A launch's other options go under their headings in the reference. */
export function groupLaunchOptions({ options }: Command): void {
  const groups = new Map(keysIn("launch").map((key) => [flagOf(key), `${infoOf(key).group}:`]));
  for (const option of options.filter(({ helpGroupHeading }) => !helpGroupHeading)) {
    const flag = String(option.long);
    option.helpGroup(COMMON_IN_LAUNCH.includes(flag) ? HEADINGS.common : (groups.get(flag) ?? "For one command:"));
  }
}

const rankOf = (heading: string): number =>
  [HEADINGS.lane, HEADINGS.site].indexOf(heading) - Number(heading === HEADINGS.common);

/** Commander would list the groups in the order in which their first options were added. */
export const HELP: Partial<Help> = {
  groupItems<Item extends Command | Option>(all: Item[], visible: Item[], headingOf: (item: Item) => string) {
    const groups = [...new Help().groupItems(all, visible, headingOf)].filter(([, items]) => items.length > 0);
    const place = (item: Item): number => ("long" in item ? COMMON_IN_LAUNCH.indexOf(String(item.long)) : 0);
    for (const [heading, items] of groups) if (heading === HEADINGS.common) items.sort((a, b) => place(a) - place(b));
    return new Map(groups.sort(([a], [b]) => rankOf(a) - rankOf(b)));
  },
};
