import { execFileSync } from "node:child_process";
import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { checkpointSchema } from "../../startup/contract/reports";
import { bootGuest, runGuest } from "../support/guest";
import { PROGRAMS, ROOT } from "../support/processes";
import { scenario } from "../support/scenario";

/** Starts a sandbox whose guests find these programs first. Each may log its calls in the file `calls` beside it. */
const withPrograms =
  (programs, env = {}) =>
  (rig) => {
    for (const [name, script] of Object.entries(programs)) chmodSync(rig.write(`../bin/${name}`, script), 0o755);
    return { PATH: `${rig.folder}/bin:${process.env.PATH}`, ...env };
  };
const calls = (rig) => rig.readIfThere(join(rig.folder, "bin/calls")) ?? "";
const WITH_DOCKER = {
  needsNamespaces: true,
  sandbox: withPrograms({ docker: readFileSync(join(PROGRAMS, "docker.sh")) }),
};

function python(code: string, ...args: string[]) {
  const env = { ...process.env, PYTHONPATH: join(ROOT, "startup") };
  return execFileSync("python3", ["-B", "-c", code, ...args], { env, encoding: "utf8" }).trim();
}

describe("containers", () => {
  scenario("runs setup and the command in the image's environment, with the GPUs", WITH_DOCKER, async (rig) => {
    rig.session.env.API_KEY = "planted-value";
    const setupCmd = `echo a; echo "$IN_IMAGE" >/dev/stderr; mkdir -p .venv/bin; ln -s /bin/true .venv/bin/python`;
    const command = `echo "\${#API_KEY} $HF_HOME $PYTHONPATH"; command -v python >/dev/stderr
      test "$PWD" = "$REPO_ROOT"; test "$(ulimit -Sn)" = "$(ulimit -Hn)"; exit 3`;
    const [verdict, missing] = await Promise.all([
      runGuest(rig, command, { container: "lab/train:1", intent: "eval", secret: "API_KEY", setupCmd }),
      runGuest(rig, "true", { container: "missing", stack: "issue-9" }),
    ]);
    expect(verdict).to.include({ reason: "workload_failed", exit_code: 3 });
    expect(missing).to.include({ reason: "setup_failed", log_tail_excerpt: "manifest unknown" });
    const fetched = await rig.fetch();
    const root = "/workspace/eps-issue-7";
    expect(fetched.read("setup.log")).to.equal("a\nyes\n");
    expect(fetched.read("workload.log")).to.equal(`13 /baked ${root}:/app\n${root}/.venv/bin/python\n`);
    expect(calls(rig))
      .to.match(/^run .*--gpus all .*lab\/train:1 /m)
      .and.not.include("planted-value");
  });

  scenario("saves outputs from any path in the container, and restores them on a resume", WITH_DOCKER, async (rig) => {
    const written = {
      "/out/a.pt": "/out/a.pt",
      "/result.json": "/result.json",
      "~/notes/n": "/home/ml/notes/n",
      "$MODEL_DIR/m": "/model/m",
      "/latest/metrics": "/tmp/run/metrics",
      "linked/x": "/elsewhere/x",
    };
    // The machine has a /tmp too, which the link must not lead to.
    const folders =
      "mkdir -p /out ~/notes $MODEL_DIR /tmp/run /elsewhere; ln -s /tmp/run /latest; ln -s /elsewhere linked";
    const writes = Object.entries(written).map(([path, real]) => `echo ${real} >${path}`);
    const output = ["/out/*.pt", "/result.json", "~/notes", "$MODEL_DIR", "/latest"];
    const options = { container: "lab/cpu", output };
    const first = await runGuest(rig, [folders, ...writes, "touch /out/a.tmp"].join("; "), options);
    expect(first).to.include({ status: "done", persist: "ok" });
    const fetched = await rig.fetch();
    for (const real of Object.values(written)) expect(fetched.read(`external${real}`)).to.equal(`${real}\n`);
    expect(fetched.has("external/out/a.tmp")).to.be.false;

    await rig.gone();
    const reads = `ln -s /tmp/run /latest; cat ${Object.keys(written).join(" ")}`;
    expect(await runGuest(rig, reads, { ...options, resumeFrom: first.attempt_id })).to.include({ status: "done" });
    expect((await rig.fetch()).read("workload.log")).to.equal(`${Object.values(written).join("\n")}\n`);
  });

  scenario("resumes from a save on SIGTERM, in a folder where the image has files", WITH_DOCKER, async (rig) => {
    const options = { container: "lab/cpu", checkpoint: "/ckpt" };
    const save = "cp -a /ckpt /new; echo 42 >/new/step; rm -r /ckpt; mv /new /ckpt; exit 0";
    const { attemptId, record } = await bootGuest(rig, `trap '${save}' TERM; echo begun; sleep 600 & wait`, options);
    await rig.logged("begun");
    await rig.fault("preempt", { instance: "eps-issue-7" });
    expect(await rig.gone()).to.include({ reason: "preempted", persist: "ok" });
    const { files } = checkpointSchema.parse(JSON.parse((await rig.bucket.read(`${record}checkpoint.json`)).body));
    expect(files.map(({ path }) => path)).to.include("external/ckpt/step");
    const resumed = await runGuest(rig, "cat /ckpt/README /ckpt/step", { ...options, resumeFrom: attemptId });
    expect(resumed).to.include({ status: "done", log_tail_excerpt: "of the image\n42" });
  });

  scenario("a later boot saves the container's files, or names them and keeps the disk", WITH_DOCKER, async (rig) => {
    const options = { container: "lab/cpu", output: "/result.json" };
    const lanes = { "issue-7": "true", "issue-8": "mv /workspace/.cache/docker /workspace/.cache/moved" };
    await Promise.all(
      Object.entries(lanes).map(async ([stack, damage]) => {
        await bootGuest(rig, `echo 1 >/result.json; ${damage}; echo begun; sleep 600`, { ...options, stack });
        await rig.logged("begun", stack);
        await rig.fault("reset", { instance: `eps-${stack}` });
      }),
    );
    expect(await rig.gone()).to.include({ reason: "rebooted", persist: "ok" });
    expect((await rig.fetch()).read("external/result.json")).to.equal("1\n");
    const damaged = await rig.ended("issue-8");
    expect(damaged).to.include({ persist: "failed_uploads", instance_status: "TERMINATED" });
    expect(damaged.missing[0].path).to.equal("external/");
    expect(damaged.missing[0].reason).to.include("the container's files could not be mounted");
  });

  for (const namespaces of ["1", "0"]) {
    const logCall = '#!/bin/sh\necho "${0##*/} $*" >>"${0%/*}/calls"\n';
    const docker = `#!/bin/sh\necho "Cannot connect to $DOCKER_HOST" >&2; exit 1\n`;
    const sandbox = withPrograms(
      { docker, "apt-get": logCall, "systemd-run": logCall },
      { LANES_SANDBOX_NAMESPACES: namespaces },
    );
    scenario(
      `a rehearsal ${namespaces === "1" ? "with" : "without"} namespaces says that it has no Docker, and installs nothing`,
      { sandbox, needsNamespaces: namespaces === "1" },
      async (rig) => {
        const { reason, note } = await runGuest(rig, "true", { container: "lab/train:1" });
        expect(reason).to.equal("setup_failed");
        expect(note).to.match(/sandbox must do without --container .*Cannot connect to unix:.*\/run\/docker\.sock/);
        expect(calls(rig)).to.equal("");
        expect(rig.serial()).not.to.match(/upgrade|could not add a unit/);
      },
    );
  }

  scenario(
    "passes each of NVIDIA's device nodes, and none on a machine without GPUs",
    { sandbox: false },
    async (rig) => {
      const nodes = ["nvidia-caps/nvidia-cap1", "nvidia-uvm", "nvidia0", "nvidiactl"].map((name) =>
        rig.write(name, ""),
      );
      rig.write("null", "");
      const code = "import sys, pathlib; from guest.environment.container import gpu_flags";
      const flags = (gpus) => python(`${code}; print(*gpu_flags(${gpus}, pathlib.Path(sys.argv[1])))`, rig.cwd);
      expect(flags(1).split(" ")).to.deep.equal(["--gpus", "all", ...nodes.map((node) => `--device=${node}`)]);
      expect(flags(0)).to.equal("");
    },
  );

  it("finds the layers of an overlay that was mounted by relative paths", () => {
    const code = `import sys, pathlib; from guest.machine.mounts import layers, parse
print(*layers(parse(sys.argv[1])[0], pathlib.Path(sys.argv[2])), sep="|")`;
    const layers = (options, at) => python(code, `9 8 0:50 / / rw master:1 - overlay overlay rw,${options}`, at);
    expect(layers("lowerdir=l/A:l/B,upperdir=c/diff,workdir=c/work", "/my d/overlay2/c/merged")).to.equal(
      "/my d/overlay2/c/diff|/my d/overlay2/l/A|/my d/overlay2/l/B",
    );
    expect(layers("lowerdir=2/fs:1/fs,upperdir=/my\\040s/3/fs,workdir=/my\\040s/3/work", "/rootfs/c")).to.equal(
      "/my s/3/fs|/my s/2/fs|/my s/1/fs",
    );
  });
});

describe("the shutdown script", () => {
  scenario("does nothing while the machine stays up, and still saves at a preemption afterwards", async (rig) => {
    const script = '"$LANES_GUEST_ROOT/run/lanes/shutdown.sh"';
    await bootGuest(rig, `LANES_ATTEMPT=$EPS_ATTEMPT_ID bash ${script}; sleep 2; echo still running; sleep 600`);
    expect(await rig.logged("still running")).to.include({ phase: "workload" });
    await rig.fault("preempt", { instance: "eps-issue-7" });
    expect(await rig.ended()).to.include({ reason: "preempted", persist: "ok" });
  });
});
