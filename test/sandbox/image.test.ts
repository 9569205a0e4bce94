import { join } from "node:path";
import { expect } from "chai";
import { insertBody, metadataItems, runGuest } from "../support/guest";
import { CLI, start } from "../support/processes";
import { makeWheel, onImage } from "../support/python";
import { scenario } from "../support/scenario";

describe("the sandbox's image", () => {
  scenario(
    "it has no bare python, 1,024 open files and an nvidia-smi that fails, as the real one",
    onImage(),
    async (rig) => {
      const script = [
        "#!/bin/bash",
        'echo "python: $(command -v python), files: $(ulimit -Sn)"',
        'nvidia-smi >/dev/null; echo "nvidia-smi: $?"',
        `torchrun -c 'import torch; print("torch:", torch.VERSION)'`,
        `cp /bin/true ${rig.folder}/image/bin/installed-later`,
        "for _ in $(seq 100); do installed-later 2>/dev/null && echo found && break; sleep 0.2; done",
        '"$LANES_GUEST_POWEROFF"',
      ];
      const metadata = metadataItems({ "startup-script": script.join("\n") });
      await rig.compute.insertInstance("us-central1-a", insertBody("plain", { metadata }));
      await rig.event("poweroff");
      const lines = rig.serial().replaceAll("startup-script: ", "").trim().split("\n");
      expect(lines).to.deep.equal(["python: , files: 1024", "nvidia-smi: 9", "torch: 1.0", "found"]);
    },
  );

  scenario("a workload has the shell's settings, even after `sandbox env`, and Lanes' requests do not", async (rig) => {
    const proxied = [];
    const url = await rig.serve(
      (request, response) => response.end(String(proxied.push(request.url))),
      (request, socket) => socket.destroy(void proxied.push(request.url)),
    );
    const wheels = join(rig.folder, "wheels");
    makeWheel(wheels, "private", "1.0");
    rig.write("../user/.config/pip/pip.conf", `[global]\nno-index = true\nfind-links = ${wheels}\n`);
    const logins = ["hub.invalid login me password hub-login", "us-python.pkg.dev login me password google-1"];
    rig.write(
      "../user/.netrc",
      [...logins, "other.invalid password other"].map((each) => `machine ${each}\n`).join(""),
    );
    rig.write("../user/ca.pem", "the lab's certificates\n");
    const shell = {
      ...rig.env,
      HOME: join(rig.folder, "user"),
      XDG_CONFIG_HOME: undefined,
      XDG_CACHE_HOME: process.env.XDG_CACHE_HOME || join(process.env.HOME, ".cache"),
      PIP_FIND_LINKS: undefined,
      http_proxy: url,
      https_proxy: url,
      SSL_CERT_FILE: join(rig.folder, "user/ca.pem"),
      HF_ENDPOINT: "http://hub.invalid",
      HF_HUB_ETAG_TIMEOUT: "77",
      UV_INDEX: "https://us-python.pkg.dev/lab/simple",
      UV_PROJECT_ENVIRONMENT: "/the/users/own",
      PIP_EXTRA_INDEX_URL: "https://oauth2accesstoken:google-2@us-python.pkg.dev/lab/simple",
      GOOGLE_CREDENTIALS: "google-3",
      CLOUDSDK_AUTH_ACCESS_TOKEN: "google-4",
    };
    const twice = 'eval "$("$@" sandbox env)"; eval "$("$@" sandbox env)"; "$@" list';
    const run = await start("bash", ["-ec", twice, "bash", process.execPath, CLI], { cwd: rig.cwd, env: shell });
    expect(run.code, run.stderr).to.equal(0);
    const command = [
      "pip download -q --disable-pip-version-check -d ~/got private; ls ~/got",
      `python -c 'import os, urllib.request as r; r.urlopen(os.environ["HF_ENDPOINT"] + "/model")'`,
      '{ env; cat ~/.netrc "$SSL_CERT_FILE"; } > seen',
    ].join("\n");
    rig.session.env.HF_TOKEN = "hf_rehearsal";
    const verdict = await runGuest(rig, command, { hubRepo: "lab/data" });
    expect(verdict).to.include({ status: "done", log_tail_excerpt: "private-1.0-py3-none-any.whl" });
    expect((await rig.fetch()).read("outputs/seen"))
      .to.include("HF_HUB_ETAG_TIMEOUT=77")
      .and.include(`https_proxy=${url}\n`)
      .and.include("hub-login")
      .and.include("the lab's certificates")
      .and.not.match(/google-\d|other\.invalid|GOOGLE_|CLOUDSDK_|UV_PROJECT_ENVIRONMENT/)
      .and.not.include(rig.address.token);
    expect(proxied).to.deep.equal(["http://hub.invalid/model"]);
    expect(rig.events("hub-commit")).to.not.be.empty;
  });
});
