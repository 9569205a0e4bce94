// What the smoke lanes of an intent run on the VM, and what their answers mean.
import { z } from "zod";
import { fail, ok, type Finding } from "./check";

/** Big enough for a resumable upload, as a checkpoint is. */
export const SAVED_FILE = "random.bin";
const SAVED_BYTES = 32 << 20;
/** PyTorch's first import, from a new disk, can take minutes. */
const PROBE_SECONDS = 300;

/** A failed probe does not end the lane, so that each check has an answer of its own. It needs only bash and coreutils. */
const PROBE_SH = `
probe() {
  output=$(timeout --kill-after 10 ${PROBE_SECONDS} "\${@:2}" 2>&1)
  status=$?
  printf '%s\\n' "$output" "probe $1 ended with $status"
}
for name; do
  echo "probe $name began"
  case $name in
    python) probe python python probe.py ;;
    gpus) probe gpus nvidia-smi --list-gpus ;;
    file) probe file bash -c 'head -c ${SAVED_BYTES} /dev/urandom >${SAVED_FILE} && sha256sum ${SAVED_FILE}' ;;
  esac
done
`;

/** A GPU can be listed and still run no kernel, when PyTorch was not built for it. */
const PROBE_PY = `
import importlib.util, json, platform, sys
found = {"python": platform.python_version(), "path": sys.executable, "torch": None, "gpus": 0}
if importlib.util.find_spec("torch"):
    import torch
    found["torch"] = torch.__version__
    for index in range(torch.cuda.device_count()):
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        found["gpus"] += (ones @ ones).sum().item() == 8**3
print(json.dumps(found))
`;

export const PROBE_FILES = { "probe.sh": PROBE_SH, "probe.py": PROBE_PY };
export type ProbeName = "python" | "gpus" | "file";
export const probeCommand = (names: ProbeName[]): string => `bash probe.sh ${names.join(" ")}`;

export interface Answer {
  exitCode: number;
  lines: string[];
}

/** Nothing if the probe did not get to its end. */
export function answerIn(log: string, name: ProbeName): Answer | undefined {
  const [, output, status] =
    new RegExp(`^probe ${name} began\n(.*?)^probe ${name} ended with (\\d+)$`, "ms").exec(log) ?? [];
  return output === undefined ? undefined : { exitCode: Number(status), lines: output.split("\n").filter(Boolean) };
}

function failureOf(command: string, { exitCode, lines }: Answer): string {
  if (exitCode === 124) return `${command} did not end within ${PROBE_SECONDS} s.`;
  return `${command} exits ${exitCode}: ${lines.slice(-3).join(" ").slice(-400).replace(/\.$/, "")}.`;
}

const pythonSchema = z.object({ python: z.string(), path: z.string(), torch: z.string().nullable(), gpus: z.number() });

export function judgePython(answer: Answer, gpus: number): Finding {
  const mend =
    "Set image to one whose python3 and PyTorch work on this machine, or bring your own with uv.lock or --container.";
  if (answer.exitCode !== 0) return fail(failureOf("`python`", answer), mend);
  // Libraries may print warnings before it, and as Python ends.
  const line = answer.lines.findLast((each) => each.startsWith('{"python"'));
  if (!line) return fail(`\`python\` did not run the probe: ${answer.lines.join(" ").slice(-400)}`, mend);
  const found = pythonSchema.parse(JSON.parse(line));
  const python = `\`python\` is ${found.python}, at ${found.path}`;
  if (!found.torch) return ok(`${python}. The image has no PyTorch.`);
  if (gpus === 0) return ok(`${python}, with PyTorch ${found.torch}.`);
  const detail = `${python}. Its PyTorch ${found.torch} computes on ${found.gpus} of ${gpus} GPUs.`;
  return found.gpus >= gpus
    ? ok(detail)
    : fail(detail, "Set image to one whose PyTorch is built for CUDA, at a version that its driver supports.");
}

export function judgeGpus(answer: Answer, gpus: number, mend: string): Finding {
  if (answer.exitCode !== 0) return fail(failureOf("nvidia-smi", answer), mend);
  const names = answer.lines.flatMap((line) => /^GPU \d+: (.*?)(?: \(UUID.*)?$/.exec(line)?.[1] ?? []);
  const detail = `nvidia-smi lists ${names.length} of ${gpus} GPUs`;
  return names.length >= gpus ? ok(`${detail}: ${[...new Set(names)].join(", ")}.`) : fail(`${detail}.`, mend);
}

/** `digest` is that of the file that came back, if one did. */
export function judgeFile(answer: Answer, digest: string | undefined, mend: string): Finding {
  if (answer.exitCode !== 0) return fail(failureOf(`Writing ${SAVED_FILE}`, answer), mend);
  if (!digest) return fail(`${SAVED_FILE} was written, but did not come back.`, mend);
  return answer.lines.some((line) => line.startsWith(digest))
    ? ok(`A file of ${SAVED_BYTES >> 20} MiB was saved, and came back unchanged.`)
    : fail(`${SAVED_FILE} came back changed.`, mend);
}
