// What a rehearsed workload takes from the user's shell, so that its pip, uv and Hub client reach what they reach there.
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { z } from "zod";
import { PROJECT } from "./address";

const FILE = "shell.json";
const settingsSchema = z.object({
  variables: z.record(z.string(), z.string()),
  /** From a path within the VM's home to its text. */
  files: z.record(z.string(), z.string()),
});
type Variables = Record<string, string>;

const LENT =
  /^(PIP_|UV_|HF_HUB_|HF_ENDPOINT$|(https?|all|no)_proxy$|SSL_CERT_(FILE|DIR)$|(REQUESTS|CURL)_CA_BUNDLE$|GIT_SSL_CA(INFO|PATH)$)/i;
/** These say where to install or publish, and would have a rehearsal change the user's own environments. */
const NOT_LENT = /^(PIP_(TARGET|PREFIX|ROOT|USER|PYTHON)$|UV_(PROJECT|WORKING_DIR|ENV_FILE|RUN_|PUBLISH_|TOOL_))/i;
/** The forms in which Google's registries take a token or a key. */
const GOOGLE_CREDENTIAL = /oauth2accesstoken|_json_key|ya29\.|gserviceaccount|ewogICJ0eXBlIjog/;
const GOOGLE_HOST = /(^|\.)(pkg\.dev|gcr\.io|google(apis|source)?\.com)$/;
/** The sandbox sets these for Lanes' own requests. The user's values are kept under other names. */
const REPLACED = ["HF_ENDPOINT", "HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"];
const keptName = (name: string): string => `LANES_SHELL_${name}`;

/** The value that the user gave `name`, even in a shell that has evaluated `lanes sandbox env`. */
function usersValue(env: NodeJS.ProcessEnv, name: string): string | undefined {
  const sandbox = env.GOOGLE_PROJECT === PROJECT ? env.GCE_METADATA_HOST : undefined;
  const value = env[name];
  const isSandboxes =
    sandbox && REPLACED.includes(name) && (value?.includes(sandbox) || value === "127.0.0.1,localhost");
  return (isSandboxes ? env[keptName(name)] : value) || undefined;
}

/** To be set beside the sandbox's own variables. */
export const keptVariables = (env: NodeJS.ProcessEnv): Variables =>
  Object.fromEntries(
    REPLACED.filter((name) => usersValue(env, name) ?? env[keptName(name)]).map((name) => [
      keptName(name),
      usersValue(env, name) ?? "",
    ]),
  );

function variablesOf(env: NodeJS.ProcessEnv, home: string): Variables {
  const variables: Variables = {};
  const downloads = {
    HF_HUB_CACHE: join(env.HF_HOME || join(env.XDG_CACHE_HOME || join(home, ".cache"), "huggingface"), "hub"),
    UV_PYTHON_INSTALL_DIR: join(env.XDG_DATA_HOME || join(home, ".local/share"), "uv/python"),
  };
  for (const [name, folder] of Object.entries(downloads)) if (existsSync(folder)) variables[name] = folder;
  for (const name of Object.keys(env).filter((each) => LENT.test(each) && !NOT_LENT.test(each))) {
    const value = usersValue(env, name);
    if (value && !GOOGLE_CREDENTIAL.test(value)) variables[name] = value;
  }
  if (Object.keys(variables).some((name) => /_proxy$/i.test(name))) {
    // The VM's metadata server and its bucket are on loopback.
    const direct = variables.no_proxy ?? variables.NO_PROXY;
    variables.no_proxy = variables.NO_PROXY =
      direct === "*" ? direct : `${direct ? `${direct},` : ""}127.0.0.1,localhost`;
  }
  return variables;
}

const textOf = (path: string): string => (existsSync(path) ? readFileSync(path, "utf8") : "");

/** Only the logins of hosts that the settings name. Any other is a secret, which a real VM would not have either. */
function indexLogins(netrc: string, settings: string): string {
  const entries = netrc.replace(/^\s*#.*$/gm, "").split(/(?<!\S)(?=(?:machine|default|macdef)\s)/);
  const isIndex = (entry: string): boolean => {
    const host = /^machine\s+(\S+)/.exec(entry)?.[1];
    return host !== undefined && settings.includes(host) && !GOOGLE_HOST.test(host) && !GOOGLE_CREDENTIAL.test(entry);
  };
  return entries.filter(isIndex).join("");
}

function filesOf(env: NodeJS.ProcessEnv, home: string, variables: Variables): Variables {
  const config = env.XDG_CONFIG_HOME || join(home, ".config");
  const sources = {
    ".pip/pip.conf": join(home, ".pip/pip.conf"),
    ".config/pip/pip.conf": join(config, "pip/pip.conf"),
    ".config/uv/uv.toml": join(config, "uv/uv.toml"),
  };
  const files: Variables = {};
  for (const [name, source] of Object.entries(sources)) {
    const withoutLogin = (url: string): string => (GOOGLE_CREDENTIAL.test(url) ? "//" : url);
    files[name] = textOf(source).replace(/\/\/[^\s"'@]*@/g, withoutLogin);
  }
  const settings = [...Object.values(variables), ...Object.values(files)].join("\n");
  files[".netrc"] = indexLogins(textOf(env.NETRC || join(home, ".netrc")), settings);
  return Object.fromEntries(Object.entries(files).filter(([, text]) => text !== ""));
}

/** Notes the settings of this shell in the sandbox's folder, for the VMs that boot from now on. */
export function rememberShell(sandboxFolder: string, env: NodeJS.ProcessEnv): void {
  const home = env.HOME || homedir();
  const variables = variablesOf(env, home);
  const draft = join(sandboxFolder, `${FILE}.${process.pid}`);
  writeFileSync(draft, JSON.stringify({ variables, files: filesOf(env, home, variables) }), { mode: 0o600 });
  renameSync(draft, join(sandboxFolder, FILE));
}

/** Puts copies of the user's files, which a workload may change, in a VM's home, and returns the workload's variables. */
export function lendShellSettings(sandboxFolder: string, home: string): Variables {
  const noted = textOf(join(sandboxFolder, FILE));
  if (!noted) return {};
  const { variables, files } = settingsSchema.parse(JSON.parse(noted));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(home, name)), { recursive: true });
    writeFileSync(join(home, name), text, { mode: 0o600 });
  }
  return variables;
}
