// What every page has around its own content. The script asks for the page again, and changes only what differs.
import { DamagedError } from "../../../cloud/storage";
import type { Scope } from "../../../stacks/dashboard/overview";
import { epochSeconds } from "../../../util/clock";
import { formatDuration } from "../../../util/duration";
import { statusOfError } from "../answer";
import { html, type Html } from "../html";
import type { Freshness } from "../refreshing";
import { clock } from "./parts";

export interface Site {
  project: string;
  scope: Scope;
  /** What a command needs in order to reach the same lanes, such as `--sandbox`. */
  flags: string[];
}

export interface Page {
  title: string;
  body: Html;
  /** The script then asks again sooner. */
  isPartial?: boolean;
}

/** A reading that takes longer than this is taken for an outage, since failed requests are tried again for a while. */
const SLOW_SECONDS = 6;
const OLD_SECONDS = 30;

function troubleOf({ readAt, error, waitedSeconds }: Freshness): string | undefined {
  const age = readAt === undefined ? undefined : epochSeconds() - readAt;
  const shown =
    age === undefined
      ? "Nothing can be shown yet, which says nothing about the lanes."
      : `What you see is ${formatDuration(age)} old.`;
  if (error && statusOfError(error) === 404) return (error as Error).message;
  if (error instanceof DamagedError) return `${shown} ${error.message}`;
  if (error) return `Lanes cannot reach the cloud, and keeps trying. ${shown} ${(error as Error).message}`;
  if (waitedSeconds > SLOW_SECONDS)
    return `Lanes cannot reach the cloud, or it is slow: there has been no full answer for ${formatDuration(waitedSeconds)}. ${shown}`;
  return age !== undefined && age > OLD_SECONDS ? `${shown} Newer data is being read.` : undefined;
}

export function layout({ project }: Site, freshness: Freshness, page: Page | undefined): string {
  const { readAt } = freshness;
  const age = readAt && Math.round(epochSeconds() - readAt);
  return html`<!doctype html><html lang="en"><head><meta charset="utf-8" /><meta name="viewport" content="width=device-width, initial-scale=1" /><title>${page?.title ?? "Lanes"}</title><link rel="icon" href="data:," /><link rel="stylesheet" href="main.css" /><script src="main.js" defer></script><noscript><meta http-equiv="refresh" content="5" /></noscript></head><body><div id="page" data-age="${age}" data-partial="${page?.isPartial && "yes"}"><div id="trouble" role="status">${troubleOf(freshness)}</div><header id="top"><a href="./">Lanes</a><span class="dim">${project}</span><span class="dim">${readAt && `Read at ${clock(readAt)}`}</span></header><main id="main">${page?.body}</main></div></body></html>`
    .markup;
}
