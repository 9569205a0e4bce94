// Requests to the Hugging Face Hub: its redirects, its pages, and who may see the token.
import type { IncomingMessage } from "node:http";
import type { Surroundings } from "../util/surroundings";
import { endpointsFrom } from "./endpoints";
import { readResponse, type HttpRequest, type HttpResponse } from "./http";
import { followRedirects } from "./redirects";

export type HubSurroundings = Pick<Surroundings, "env" | "signal" | "say">;

export class HubClient {
  readonly endpoint: string;

  constructor(
    private readonly surroundings: HubSurroundings,
    private readonly token: string | undefined,
  ) {
    this.endpoint = endpointsFrom(surroundings.env).hub;
  }

  /** A renamed repository redirects to its new name. A large file redirects to another host, which must not see the token. */
  stream<T>(
    url: string,
    consume: (response: IncomingMessage) => Promise<T>,
    { accept = [], range }: { accept?: number[]; range?: string } = {},
  ): Promise<T> {
    const { signal, say } = this.surroundings;
    const requestTo = (next: string): HttpRequest => {
      const isHub = new URL(next).origin === new URL(this.endpoint).origin;
      const headers = {
        ...(this.token && isHub && { authorization: `Bearer ${this.token}` }),
        ...(range && { range: `bytes=${range}` }),
      };
      return { url: next, headers, accept, signal, say };
    };
    return followRedirects(url, requestTo, consume);
  }

  /** `accept` has the error statuses that are answers. */
  get(url: string, accept: number[] = []): Promise<HttpResponse> {
    return this.stream(url, readResponse, { accept });
  }

  async *pages(first: string, accept: number[]): AsyncGenerator<HttpResponse> {
    for (let url: string | undefined = first; url;) {
      const response: HttpResponse = await this.get(url, accept);
      yield response;
      url = /<([^>]+)>; *rel="next"/.exec(String(response.headers.link))?.[1];
    }
  }
}
