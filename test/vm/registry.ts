import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { IMAGE } from "./guest";

const OCI = "application/vnd.oci.image";

/** The part of a container registry that `docker pull` uses. The guest has it at 127.0.0.1:5000. */
export class Registry {
  private readonly served = new Map<string, { mediaType: string; digest: string; bytes: Buffer }>();
  private readonly server = createServer((request, response) => {
    const found = this.served.get(request.url.split("/").at(-1));
    if (!found) return void response.writeHead(request.url === "/v2/" ? 200 : 404).end();
    const { mediaType, digest, bytes } = found;
    const headers = { "content-type": mediaType, "content-length": bytes.length, "docker-content-digest": digest };
    response.writeHead(200, headers).end(bytes);
  });

  constructor(private readonly folder: string) {}

  async listen(): Promise<number> {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    return this.server.address().port;
  }

  private add(mediaType: string, bytes: Buffer) {
    const digest = `sha256:${createHash("sha256").update(bytes).digest("hex")}`;
    this.served.set(digest, { mediaType, digest, bytes });
    return { mediaType, digest, size: bytes.length };
  }

  private layer(fill: (folder: string) => void) {
    const folder = mkdtempSync(join(this.folder, "layer-"));
    fill(folder);
    return this.add(`${OCI}.layer.v1.tar`, execFileSync("tar", ["-cC", folder, "."], { maxBuffer: 1 << 26 }));
  }

  /** Offers an image of Bash, BusyBox, and a layer for each of these files and links. Returns its name. */
  publish({ files = {}, links = {}, config = {} } = {}) {
    const entry = (path, make) =>
      this.layer((folder) => {
        mkdirSync(dirname(join(folder, path)), { recursive: true });
        make(join(folder, path));
      });
    const layers = [
      this.layer((folder) => cpSync(join(IMAGE, "container"), folder, { recursive: true, verbatimSymlinks: true })),
      ...Object.entries(files).map(([path, content]) => entry(path, (place) => writeFileSync(place, content))),
      ...Object.entries(links).map(([path, target]) => entry(path, (place) => symlinkSync(target, place))),
    ];
    const json = (kind, value) => this.add(`${OCI}.${kind}.v1+json`, Buffer.from(JSON.stringify(value)));
    const rootfs = { type: "layers", diff_ids: layers.map(({ digest }) => digest) };
    const described = json("config", { architecture: "amd64", os: "linux", config, rootfs });
    const { digest } = json("manifest", {
      schemaVersion: 2,
      mediaType: `${OCI}.manifest.v1+json`,
      config: described,
      layers,
    });
    this.served.set("latest", this.served.get(digest));
    return "127.0.0.1:5000/trainer";
  }

  close() {
    this.server.close().closeAllConnections();
  }
}
