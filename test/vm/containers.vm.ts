import { expect } from "chai";
import { inLab } from "./lab";

const WITH_DOCKER = "disk-with-docker";
const IMAGE = {
  files: { "/ckpt/README": "of the image\n", "/opt/app/module.py": "" },
  links: { "/latest": "/var/runs" },
  config: {
    Env: ["PATH=/opt/app/bin:/bin", "HOME=/home/ml", "PYTHONPATH=/opt/app", "MODEL_DIR=/opt/model"],
    Volumes: { "/data/volume": {} },
    User: "1000",
  },
};
const OUTPUTS = ["/out/*.pt", "/result.json", "~/notes", "$MODEL_DIR", "/data", "/latest/metrics"];
const WRITE_OUTPUTS = `
  mkdir -p /out ~/notes "$MODEL_DIR" /var/runs
  echo 1 >/out/a.pt; echo 2 >/draft; mv /draft /result.json; echo 3 >~/notes/n; echo 4 >"$MODEL_DIR/m"
  echo 5 >/data/volume/v; echo 6 >/latest/metrics; echo unwanted >/out/a.tmp`;
const WRITTEN = {
  "/out/a.pt": "1\n",
  "/result.json": "2\n",
  "/home/ml/notes/n": "3\n",
  "/opt/model/m": "4\n",
  "/data/volume/v": "5\n",
  "/var/runs/metrics": "6\n",
};

/** Holds both of apt's locks, as the machine's own apt does after boot. Each goes a while after our apt has met it. */
const BUSY_APT = `
cat >/run/busy-apt.py <<'END'
import fcntl, subprocess, time
locks = {"update": open("/var/lib/apt/lists/lock", "w"), "install": open("/var/lib/dpkg/lock-frontend", "w")}
for file in locks.values():
    fcntl.lockf(file, fcntl.LOCK_EX)
for words, file in zip(("Waiting for another apt", "Waiting for cache lock"), locks.values()):
    while subprocess.run(["grep", "-rqs", "--include=setup.log", words, "/workspace"]).returncode:
        time.sleep(2)
    file.close()
END
systemd-run python3 /run/busy-apt.py`;

function expectWritten(fetched) {
  const found = Object.keys(WRITTEN).map((path) => [path, fetched.read(`external${path}`)]);
  expect(Object.fromEntries(found)).to.deep.equal(WRITTEN);
  expect(fetched.has("external/out/a.tmp")).to.be.false;
}

describe("containers on a real Docker engine", () => {
  inLab("installs Docker past a busy apt, keeps it up for a save at a preemption, and resumes", async (lab) => {
    const options = { container: lab.registry.publish(IMAGE), checkpoint: "/ckpt", provisioningModel: "SPOT" };
    // It replaces the folder itself, which a mount point would not allow.
    const save = `until [ -e /workspace/shutting-down ]; do sleep 0.2; done
      cp -a /ckpt /ckpt.new; echo 42 >/ckpt.new/step; rm -r /ckpt; mv /ckpt.new /ckpt; echo saved; exit 0`;
    await lab.boot(`trap '${save}' TERM; touch /workspace/ready; sleep 3600 & wait`, { ...options, before: BUSY_APT });
    await lab.guest.ready();
    await lab.rig.fault("preempt", { instance: lab.attempt.name });
    expect(await lab.ended()).to.include({ reason: "preempted", persist: "ok", log_tail_excerpt: "saved" });
    expect(await lab.snapshot()).to.deep.equal({
      "external/ckpt/README": "of the image\n",
      "external/ckpt/step": "42\n",
    });
    expect(lab.storedAt("result.json")).to.be.below(lab.guest.said(/Stopping .*docker\.service/));
    expect((await lab.rig.fetch()).read("setup.log")).to.match(/Waiting for cache lock.*Setting up docker\.io/s);

    await lab.rig.gone();
    await lab.boot("cat /ckpt/step", { ...options, disk: WITH_DOCKER, resumeFrom: lab.attempt.attemptId });
    expect(await lab.ended()).to.include({ status: "done", persist: "ok", log_tail_excerpt: "42" });
  });

  inLab("runs in the image's environment, and saves from any path with the exit status", async (lab) => {
    const setupCmd = `echo one; echo two >/dev/stderr; echo three
      mkdir -p .venv/bin; printf '#!/bin/sh\\necho of the venv\\n' >.venv/bin/python; chmod +x .venv/bin/python`;
    const command = `${WRITE_OUTPUTS}
      python; echo "$PATH $PYTHONPATH" >/dev/stderr; test "$(ulimit -Sn)" = "$(ulimit -Hn)"; echo end; exit 3`;
    await lab.boot(command, { disk: WITH_DOCKER, container: lab.registry.publish(IMAGE), setupCmd, output: OUTPUTS });
    expect(await lab.ended()).to.include({ reason: "workload_failed", exit_code: 3, persist: "ok" });
    const fetched = await lab.rig.fetch();
    expect(fetched.read("setup.log")).to.include("\none\ntwo\nthree\n");
    const root = "/workspace/eps-issue-7";
    // Lanes' own pip and uv come last, so they count only where the image has none.
    const variables = `${root}/.venv/bin:/opt/app/bin:/bin:/workspace/.lanes/tools/bin ${root}:/opt/app`;
    expect(fetched.read("workload.log")).to.equal(`of the venv\n${variables}\nend\n`);
    expectWritten(fetched);
  });

  inLab("saves a container's files at a later boot, on which Docker does not start", async (lab) => {
    const container = lab.registry.publish(IMAGE);
    const before = "[ ! -e /workspace/booted ] || systemctl mask --now docker.socket docker.service containerd.service";
    const command = `${WRITE_OUTPUTS}; touch /workspace/booted; sync; touch /workspace/ready; sleep 3600`;
    await lab.boot(command, { disk: WITH_DOCKER, container, output: OUTPUTS, checkpoint: "/ckpt", before });
    await lab.guest.ready();
    await lab.reset();
    expect(await lab.ended()).to.include({ reason: "rebooted", persist: "ok" });
    expectWritten(await lab.rig.fetch());
  });
});
