import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";

/** Git's own HTTP backend and an LFS server, over the bare repositories in `top`. Both demand the token. Returns their origin. */
export function gitHost(rig, top, token) {
  return rig.serve(async (request, response) => {
    const body = await buffer(request);
    if (request.headers.authorization !== `Basic ${btoa(`x-access-token:${token}`)}`)
      return void response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();
    const { origin, pathname, search } = new URL(request.url, `http://${request.headers.host}`);
    const [, repository, lfs] = /^\/(.*)\/info\/lfs\/objects\/(.*)/.exec(pathname) ?? [];
    const stored = (oid) => join(top, repository, "lfs/objects", oid.slice(0, 2), oid.slice(2, 4), oid);
    if (lfs === "batch") {
      const objects = JSON.parse(body).objects.map(({ oid, size }) =>
        existsSync(stored(oid))
          ? { oid, size, actions: { download: { href: `${origin}/${repository}/info/lfs/objects/${oid}` } } }
          : { oid, size, error: { code: 404, message: "Object does not exist" } },
      );
      return void response
        .writeHead(200, { "content-type": "application/vnd.git-lfs+json" })
        .end(JSON.stringify({ objects }));
    }
    if (lfs) return void response.end(readFileSync(stored(lfs)));
    const env = {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: top,
      GIT_HTTP_EXPORT_ALL: "1",
      GIT_PROTOCOL: request.headers["git-protocol"],
      HTTP_CONTENT_ENCODING: request.headers["content-encoding"],
      PATH_INFO: pathname,
      QUERY_STRING: search.slice(1),
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: request.headers["content-type"],
    };
    const backend = promisify(execFile)("git", ["-c", "uploadpack.allowFilter=true", "http-backend"], {
      env,
      encoding: "buffer",
    });
    backend.child.stdin.end(body.length > 0 ? body : undefined);
    const { stdout } = await backend;
    const split = stdout.indexOf("\r\n\r\n");
    const lines = stdout.subarray(0, split).toString().split("\r\n");
    const { Status = "200", ...headers } = Object.fromEntries(lines.map((line) => line.split(": ")));
    response.writeHead(parseInt(Status), headers).end(stdout.subarray(split + 4));
  });
}
