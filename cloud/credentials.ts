import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import type { GoogleAuth, GoogleAuthOptions } from "google-auth-library";
import { z } from "zod";
import type { Environment } from "../util/surroundings";
import { waitForAny } from "../util/waiting";
import { endpointsFrom } from "./endpoints";
import { CloudError, parseBody, send, type HttpRequest, type HttpResponse } from "./http";

const tokenInfo = z.object({ email: z.string().optional(), sub: z.string().optional(), azp: z.string().optional() });
const SCOPES = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/userinfo.email"];
const LOGIN_SECONDS = 30;
const KEY_VARIABLES = ["GOOGLE_CREDENTIALS", "GOOGLE_CLOUD_KEYFILE_JSON", "GCLOUD_KEYFILE_JSON"];

/** Each variable holds a key's JSON, or its path. No error may quote the value. */
function keyFrom(env: Environment): GoogleAuthOptions {
  const name = KEY_VARIABLES.find((each) => env[each]);
  // Google's library reads this variable only from `process.env`, and a caller may have passed another environment.
  if (!name) return { keyFilename: env.GOOGLE_APPLICATION_CREDENTIALS || undefined };
  const given = String(env[name]);
  const path = given.replace(/^~(?=\/)/, homedir());
  const text = existsSync(path) ? readFileSync(path, "utf8") : given;
  try {
    return { credentials: z.looseObject({ type: z.string() }).parse(JSON.parse(text)) };
  } catch {
    throw new Error(`${name} is neither a key in JSON nor the path of one`);
  }
}

/** The identity that Google's provider also uses: a token or key in the environment, else Application Default Credentials. */
export class Credentials {
  constructor(
    private readonly env: Environment,
    /** Ends every request that is made with these credentials. */
    readonly signal?: AbortSignal,
    private readonly login: { auth?: Promise<GoogleAuth> } = {},
  ) {}

  /** The same login, for requests that must go on after an interruption. */
  withoutSignal(): Credentials {
    return new Credentials(this.env, undefined, this.login);
  }

  private async token(): Promise<string> {
    if (this.env.GOOGLE_OAUTH_ACCESS_TOKEN) return this.env.GOOGLE_OAUTH_ACCESS_TOKEN;
    this.login.auth ??= import("google-auth-library").then(
      ({ GoogleAuth }) => new GoogleAuth({ ...keyFrom(this.env), scopes: SCOPES }),
    );
    try {
      const token = await waitForAny([(await this.login.auth).getAccessToken()], LOGIN_SECONDS, this.signal);
      if (!token) throw new Error(`Google gave no token within ${LOGIN_SECONDS} s`);
      return token;
    } catch (error) {
      this.signal?.throwIfAborted();
      const advice = "Run `gcloud auth application-default login`";
      throw new CloudError(`Google credentials are not usable (${(error as Error).message}). ${advice}`, 401);
    }
  }

  async sign(request: HttpRequest): Promise<HttpRequest> {
    const headers = { ...request.headers, authorization: `Bearer ${await this.token()}` };
    return { ...request, headers, signal: this.signal };
  }

  async send(request: HttpRequest & { json?: unknown }): Promise<HttpResponse> {
    const json = { body: JSON.stringify(request.json), headers: { "content-type": "application/json" } };
    return send(await this.sign(request.json === undefined ? request : { ...request, ...json }));
  }

  /** Who the caller is: an email address where the token has one, else Google's id for the account. */
  async principal(): Promise<string> {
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
