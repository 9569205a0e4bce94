import { z } from "zod";
import type { Environment } from "../util/surroundings";
import { endpointsFrom } from "./endpoints";
import { CloudError, parseBody, send, type HttpRequest, type HttpResponse } from "./http";
import { Login, loginError } from "./login";

const tokenInfo = z.object({ email: z.string().optional(), sub: z.string().optional(), azp: z.string().optional() });

/** The runner sets it to whoever submitted the work, so that the work stays theirs. It gives no rights. */
export const OWNER_VARIABLE = "LANES_ON_BEHALF_OF";

/** Makes requests to Google as the identity that the environment names. */
export class Credentials {
  constructor(
    private readonly env: Environment,
    /** Ends every request that is made with these credentials. */
    readonly signal?: AbortSignal,
    private readonly say?: (message: string) => void,
    private readonly login = new Login(env),
    private readonly hurry?: AbortSignal,
  ) {}

  /** The same login, for requests that must go on after an interruption. They then wait out no rate limit. */
  withoutSignal(): Credentials {
    return new Credentials(this.env, undefined, this.say, this.login, this.signal ?? this.hurry);
  }

  /** The same login, for requests that end with another signal. */
  withSignal(signal: AbortSignal): Credentials {
    return new Credentials(this.env, signal, this.say, this.login, this.hurry);
  }

  /** A token can be withdrawn before its time, so the first refusal only leads to a new one. */
  async sign(request: HttpRequest, isRenewed = false): Promise<HttpRequest> {
    const { env, signal, say, login, hurry } = this;
    const token = await login.token(signal);
    const renew = (refusal: CloudError): Promise<HttpRequest> => {
      login.forget(token);
      return isRenewed ? Promise.reject(loginError(env, refusal.message)) : this.sign(request, true);
    };
    return { ...request, headers: { ...request.headers, authorization: `Bearer ${token}` }, signal, hurry, say, renew };
  }

  async send(request: HttpRequest & { json?: unknown }): Promise<HttpResponse> {
    const json = { body: JSON.stringify(request.json), headers: { "content-type": "application/json" } };
    return send(await this.sign(request.json === undefined ? request : { ...request, ...json }));
  }

  /** Who the caller is: an email address where the token has one, else Google's id for the account. */
  async principal(): Promise<string> {
    if (this.env[OWNER_VARIABLE]) return this.env[OWNER_VARIABLE];
    const url = endpointsFrom(this.env).tokenInfo;
    const headers = { "content-type": "application/x-www-form-urlencoded" };
    const response = await this.send({ method: "POST", url, headers, body: "", accept: [400] });
    if (response.status === 400) {
      const causes = "It has expired, or is of a federated identity, which has to impersonate a service account";
      throw new CloudError(`Google will not say whose token this is. ${causes}`, 400);
    }
    const info = parseBody(response.body, tokenInfo, "Google's description of the token");
    const principal = info.email ?? info.sub ?? info.azp;
    if (!principal) throw new CloudError("Google did not say whose credentials these are");
    return principal;
  }
}
