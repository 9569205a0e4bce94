import type { IncomingMessage } from "node:http";
import { CloudError, exchange, type HttpRequest } from "./http";

const REDIRECTS = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 5;

/** `requestTo` makes the request for each hop, so that it can keep credentials from other hosts. */
export async function followRedirects<T>(
  url: string,
  requestTo: (url: string) => HttpRequest,
  consume: (response: IncomingMessage) => Promise<T>,
): Promise<T> {
  for (let [next, hops] = [url, 0]; hops <= MAX_REDIRECTS; hops++) {
    const request = requestTo(next);
    const step = await exchange({ ...request, accept: [...(request.accept ?? []), ...REDIRECTS] }, async (response) =>
      REDIRECTS.includes(response.statusCode ?? 0)
        ? String(response.resume().headers.location)
        : { value: await consume(response) },
    );
    if (typeof step !== "string") return step.value;
    next = new URL(step, next).href;
  }
  throw new CloudError(`${url} redirected more than ${MAX_REDIRECTS} times`);
}
