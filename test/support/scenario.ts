// Mocha runs one test at a time, but a lane mostly waits. So scenarios start early and run side by side, each with a
// sandbox of its own, and the test that Mocha runs only collects the result.
import { relative } from "node:path";
import { Suite } from "mocha";
import { ROOT, speedUpStarts } from "./processes";
import { Queue } from "./queue";
import { Rig } from "./rig";

type Body = (rig: Rig) => Promise<void>;

export interface Options {
  /** Gives the variables that the sandbox starts with, such as its VMs' PATH. With false, no sandbox is started. */
  sandbox?: false | ((rig: Rig) => object | Promise<object>);
  /** The scenario is skipped on a machine that cannot give VMs namespaces of their own. */
  needsNamespaces?: boolean;
  /** The scenario fills the machine by itself, so it runs first and alone. */
  exclusive?: boolean;
}

const LIMIT_MS = 900_000;
/** The folders with the longest scenarios go first, so that the run does not end with one of those on an idle machine. */
const ORDER = ["test/e2e/", "test/stacks/", "test/startup/"];
const queue = new Queue();
const entries: { test: Mocha.Test; options: Options; body: Body; result?: Promise<"passed" | "skipped"> }[] = [];

speedUpStarts();

function isChosen(test: Mocha.Test) {
  const at = process.argv.findIndex((word) => word === "-g" || word === "--grep");
  return at < 0 || new RegExp(process.argv[at + 1]).test(test.fullTitle());
}

async function run({ sandbox, needsNamespaces }: Options, body: Body) {
  const rig = new Rig();
  let timer;
  try {
    if (sandbox !== false) await rig.startSandbox(await sandbox?.(rig));
    if (needsNamespaces && !rig.address.isolated) return "skipped";
    const late = new Promise((_, reject) => (timer = setTimeout(() => reject(new Error("ran too long")), LIMIT_MS)));
    await Promise.race([body(rig), late]);
    return "passed";
  } catch (error) {
    error.stack += `\n${rig.diagnostics()}`;
    throw error;
  } finally {
    clearTimeout(timer);
    await rig.dispose();
  }
}

function rank({ options, test }) {
  const at = ORDER.findIndex((folder) => relative(ROOT, test.file).startsWith(folder));
  return options.exclusive ? -1 : at < 0 ? ORDER.length : at;
}

/**
 * Moves the scenarios behind all other tests, into suites with the same titles. Other tests may block this process for
 * seconds, and meanwhile a scenario's servers would not answer and its kills would come late.
 */
before("put the scenarios last", () => {
  const copies = new Map<Mocha.Suite, Mocha.Suite>();
  const copyOf = (suite: Mocha.Suite) => {
    if (!suite.root && !copies.has(suite)) copies.set(suite, Suite.create(copyOf(suite.parent), suite.title));
    return copies.get(suite) ?? suite;
  };
  for (const { test } of entries.sort((a, b) => rank(a) - rank(b))) {
    test.parent.tests.splice(test.parent.tests.indexOf(test), 1);
    copyOf(test.parent).addTest(test);
    test.timeout(0);
  }
});

function startAll() {
  for (const entry of entries.filter(({ test, result }) => !result && isChosen(test)))
    entry.result = queue.add(() => run(entry.options, entry.body), entry.options.exclusive);
}

/** A test with a rig of its own. The hooks of the suite around it do not apply. */
export function scenario(title: string, ...rest: [Body] | [Options, Body]) {
  const [options, body] = rest.length === 1 ? [{}, ...rest] : rest;
  const test = it(title, async function () {
    startAll();
    if ((await (entry.result ?? run(options, body))) === "skipped") this.skip();
  });
  const entry = { test, options, body };
  entries.push(entry);
}
