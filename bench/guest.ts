// The guest: how soon the bill ends, how fast it saves, and what it costs a workload.
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { bootGuest } from "../test/support/guest";
import type { Rig } from "../test/support/rig";
import { until } from "../test/support/until";
import { inTurn, onSandbox, secondsSince, succeed, timed, type Benchmark } from "./measure";

const LARGE_BYTES = 2 * 2 ** 30;
const STORE_BYTES_PER_SECOND = 200_000_000;
const LOGGER = `python3 -c 'for i in range(2_000_000): print(f"{i:0499d}")'`;

interface Life {
  /** Seconds from the workload's exit until the result was stored, and until the VM was off. */
  saved: number;
  off: number;
  /** The supervisor's peak resident memory. */
  peakMb: number;
}

/** The supervisor is the one process with this command line under the rig's sandbox. */
function supervisorOf(rig: Rig): string | undefined {
  const read = (pid: string, file: string): string => {
    try {
      return readFileSync(`/proc/${pid}/${file}`, "utf8");
    } catch (error) {
      if (["ENOENT", "ESRCH", "EACCES"].includes(error.code)) return "";
      throw error;
    }
  };
  return readdirSync("/proc")
    .filter((pid) => /^\d+$/.test(pid))
    .find(
      (pid) => read(pid, "cmdline").includes("-m\0guest") && read(pid, "environ").includes(rig.address.url.slice(7)),
    );
}

function watchPeakMb(pid: string): () => number {
  let peak = 0;
  const timer = setInterval(() => {
    try {
      peak = Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? peak);
    } catch (error) {
      if (!["ENOENT", "ESRCH"].includes(error.code)) throw error;
    }
  }, 100);
  return () => (clearInterval(timer), (peak * 1024) / 1e6);
}

/** Runs a workload with the default settings, after its launch is acknowledged, and times what follows its exit. */
async function live(rig: Rig, workload: string): Promise<Life> {
  const [exit, latch] = [join(rig.folder, "exit"), rig.latch()];
  await bootGuest(rig, `${latch.wait}; ${workload}; sync; sleep 2; date +%s%3N >${exit}`, { heartbeat: undefined });
  const peakMb = watchPeakMb(await until("the supervisor", () => supervisorOf(rig)));
  latch.open();
  const off = await rig.event("poweroff");
  const { status, persist } = await rig.verdict();
  if (status !== "done" || persist !== "ok") throw new Error(`The lane ended ${status}, with persist ${persist}`);
  const exitedAt = Number(readFileSync(exit, "utf8"));
  const result = rig.events("object").find(({ name }) => name.endsWith("/result.json"));
  return { saved: secondsSince(exitedAt, result.t), off: secondsSince(exitedAt, off.t), peakMb: peakMb() };
}

const lives = async (runs: number, workload: string): Promise<Life[]> =>
  (await inTurn(runs, [() => onSandbox((rig) => live(rig, workload))], { warmUp: false })).flat();

export const poweroff: Benchmark = async (runs = 7) => {
  const lanes = (await lives(runs, "head -c 1000000 /dev/urandom >out.bin")).map(({ off }) => off);
  return [{ what: "workload exit to VM off, 1 MB to save", unit: "s", lanes, target: 1.5 }];
};

export const smallFiles: Benchmark = async (runs = 3) => {
  const workload = "head -c 40960000 /dev/urandom | split -b 4096 -a 4 - part-";
  const lanes = (await lives(runs, workload)).map(({ saved }) => saved);
  return [{ what: "saving 10,000 files of 4 KB", unit: "s", lanes, target: 10 }];
};

export const largeFile: Benchmark = async (runs = 5) => {
  const make = (path: string): string => `head -c ${LARGE_BYTES} /dev/urandom >${path}`;
  const slowly = <T>(work: (rig: Rig) => Promise<T>): Promise<T> =>
    onSandbox(work, (rig) => rig.fault("store-slow", { who: "all", "bytes-per-second": STORE_BYTES_PER_SECOND }));
  const withCurl = async (rig: Rig): Promise<Pick<Life, "saved">> => {
    await succeed("bash", ["-c", `${make("large.bin")}; sync`], { cwd: rig.cwd });
    const url = `${rig.address.url}/upload/storage/v1/b/${rig.bucket.name}/o?uploadType=media&name=large.bin`;
    const args = ["-fsS", "--noproxy", "*", "-X", "POST", "-T", "large.bin", "-H", "Expect:", url];
    const token = ["-H", `Authorization: Bearer ${rig.address.token}`];
    return { saved: await timed(() => succeed("curl", [...args, ...token], { cwd: rig.cwd })) };
  };
  const [lanes, curl] = await inTurn<Partial<Life>>(
    runs,
    [() => slowly((rig) => live(rig, make("large.bin"))), () => slowly(withCurl)],
    { warmUp: false },
  );
  const saved = (all: Partial<Life>[]): number[] => all.map((life) => life.saved);
  return [
    { what: "saving 2 GiB at 200 MB/s", unit: "s", lanes: saved(lanes), baseline: saved(curl), target: 1.1 },
    { what: "  the supervisor's peak memory", unit: "MB", lanes: lanes.map(({ peakMb }) => peakMb), target: 80 },
  ];
};

export const logging: Benchmark = async (runs = 3) => {
  const clocked = (rig: Rig): string => `date +%s%3N >${rig.folder}/began; ${LOGGER}; date +%s%3N >${rig.folder}/ended`;
  const took = (rig: Rig): number =>
    secondsSince(
      ...(["began", "ended"].map((name) => Number(readFileSync(join(rig.folder, name), "utf8"))) as [number, number]),
    );
  const inLane = async (rig: Rig): Promise<number> => live(rig, clocked(rig)).then(() => took(rig));
  const redirected = async (rig: Rig): Promise<number> => {
    // The guest sets this too, so that a log is current.
    const env = { ...rig.env, PYTHONUNBUFFERED: "1" };
    await succeed("bash", ["-c", `{ ${clocked(rig)}; } >>workload.log 2>&1`], { cwd: rig.cwd, env });
    rmSync(join(rig.cwd, "workload.log"));
    return took(rig);
  };
  const [lanes, baseline] = await inTurn(runs, [() => onSandbox(inLane), () => onSandbox(redirected)], {
    warmUp: false,
  });
  return [{ what: "a workload that logs 1 GB", unit: "s", lanes, baseline, target: 1.1 }];
};
