import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import {
  codeArchivePath,
  gitDataPath,
  inputFilePath,
  inputListingPath,
  inputPackPath,
  RECORD,
  recordPath,
} from "../../../lanes/record/objects";
import { parseCondition } from "../../../sandbox/iam/conditions";
import { readyMadeAllows } from "../../../sandbox/iam/ready-made";
import { judgeAccount } from "../../../stacks/project/doctor/vm-account";
import { isGrant, recordGrants, vmGrants } from "../../../stacks/project/needs";
import { OBJECT_NAMES } from "../../../startup/contract/constants";
import { ROOT } from "../../support/processes";

const GUESTS = ["status", "checkpoint", "manifest", "result", "sentinelList", "curves"];
const LANES = [{ issue: 7 }, { issue: 7, suffix: "att-1" }, { issue: 70, suffix: "flash-att-2" }];
const KEYS = LANES.map((lane) => ({
  ...lane,
  lane,
  attemptId: "att-20270101-000000-abcde",
  requestId: "r",
  name: "att-1",
}));

function mayWrite(bucket) {
  const holds = parseCondition(recordGrants(bucket).find(({ condition }) => condition).condition.expression);
  return (name) => holds(`projects/_/buckets/${bucket}/objects/${name}`);
}

describe("the VMs' grant on the record bucket", () => {
  for (const bucket of ["records", "att-lab-records", "issue-7", "objects", "spec.json.example.com"]) {
    it(`lets a guest write its evidence in ${bucket}, and nothing that a command writes`, () => {
      const paths = (isGuests) =>
        Object.entries(RECORD).flatMap(([name, { path }]) =>
          GUESTS.includes(name) === isGuests ? KEYS.map(path) : [],
        );
      const trusted = [
        ...paths(false),
        codeArchivePath("abc"),
        gitDataPath("abc"),
        ...[inputListingPath, inputFilePath, inputPackPath].map((path) => path("abc")),
        "parts/abc/0-abc",
        ..."issue-7 issue-7/cancelled.json issue-7/att-1 issue-7/att-1/ issue-7/requests/att-1/x".split(" "),
        ..."inputs/issue-7/att-1/x code/objects/issue-7/att-1/x".split(" "),
      ];
      const evidence = [
        ...Object.values(OBJECT_NAMES).filter((name) => !["spec.json", "ack.json"].includes(name)),
        ..."outputs/spec.json outputs/x/decision.json outputs/att-1/ack.json spec.json.old".split(" "),
        "outputs/objects/issue-7/att-1/teardown.json",
      ].flatMap((name) => KEYS.map((key) => recordPath(key, name)));
      expect(trusted.filter(mayWrite(bucket))).to.deep.equal([]);
      expect([...paths(true), ...evidence].filter((name) => !mayWrite(bucket)(name))).to.deep.equal([]);
    });
  }

  it("is the one that the manual gives an administrator", () => {
    const [, expression] = /```text\n(resource\.name[^`]*)```/.exec(
      readFileSync(join(ROOT, "docs/project-setup.md"), "utf8"),
    );
    const binding = { role: "roles/storage.objectUser", condition: { expression } };
    expect(recordGrants("BUCKET").some((grant) => isGrant(grant, binding))).to.be.true;
  });

  it("is the same as the rule of the sandbox's ready-made bucket, for every name of up to four parts", () => {
    const trusted = ["spec.json", "ack.json", "teardown.json", "decision.json"];
    const parts = ["", "issue-7", "issue-7-att-1", "att-1", "objects", "spec.jsonl", "lease.json", ...trusted];
    const levels = [parts];
    while (levels.length < 4) levels.push(levels.at(-1).flatMap((name) => parts.map((part) => `${name}/${part}`)));
    const allowed = levels.flat().filter(mayWrite("records"));
    const inBucket = "projects/_/buckets/lanes-sandbox-records/objects/";
    expect(allowed).to.not.be.empty;
    for (const permission of ["storage.objects.create", "storage.objects.delete"])
      expect(levels.flat().filter((name) => readyMadeAllows(permission, inBucket + name))).to.deep.equal(allowed);
  });
});

describe("the sandbox's IAM conditions", () => {
  const holds = (expression) => parseCondition(expression)("a/b/c/b/d");

  it("extract takes the first prefix and the next suffix, and is empty when either is absent", () => {
    const cases = { "{x}": "a/b/c/b/d", "b/{x}": "c/b/d", "{x}/b": "a", "/{x}/": "b", "c/{x}a": "", "z{x}": "" };
    for (const [template, value] of Object.entries(cases))
      expect(holds(`resource.name.extract('${template}') == "${value}"`), template).to.be.true;
  });

  it("keep the operators' precedence", () => {
    const [yes, no] = ["resource.name.endsWith('/d')", "resource.name == '&& ||'"];
    const expressions = [`${yes} || ${yes} && ${no}`, `(${yes} || ${yes}) && ${no}`, `!${yes} || !(${no})`];
    expect(expressions.map(holds)).to.deep.equal([true, false, true]);
  });

  it("refuse what IAM refuses with 400, and what they do not know with 501", () => {
    const refusals = {
      [Array(14).fill("resource.name == ''").join(" || ")]: 400,
      "resource.name.extract('{a}/{b}') == ''": 400,
      "resource.name.matches('.*')": 501,
      "resource.name != '' || request.time < timestamp('2030-01-01T00:00:00Z')": 501,
      "resource.name == 'a' + 'b'": 501,
      "!resource.name == 'a'": 501,
      "resource.name": 501,
    };
    for (const [expression, status] of Object.entries(refusals))
      expect(() => parseCondition(expression), expression)
        .to.throw()
        .with.property("status", status);
  });
});

describe("doctor's verdict on the VMs' account", () => {
  const grants = vmGrants({ project: "p", projectNumber: "1", bucket: "records", namePrefix: "eps" });
  const [onProject, onRecords] = [grants.filter(({ bucket }) => !bucket), grants.filter(({ bucket }) => bucket)];
  const judge = (held) => judgeAccount("vm@p", grants, { onProject, onRecords, ...held });

  it("names any other role with which a workload could approve its gate", () => {
    expect(judge({}).status).to.equal("ok");
    const onBucket = judge({ onRecords: [...onRecords, { role: "roles/storage.objectAdmin" }] });
    expect(onBucket.detail).to.include("approve its own gate, through roles/storage.objectAdmin");
    const editor = { onProject: [...onProject, { role: "roles/editor" }] };
    expect(judge(editor).detail).to.include("approve its own gate, through roles/editor");
    expect([onBucket, judge(editor), judge({ ...editor, onState: [] })].map(({ status }) => status)).to.deep.equal([
      "warn",
      "warn",
      "fail",
    ]);
  });

  it("fails an account that cannot save, and only warns of one that cannot log", () => {
    expect(judge({ onRecords: onRecords.slice(0, 1) })).to.include({
      status: "fail",
      detail: "vm@p lacks the grants write-records.",
    });
    expect(judge({ onProject: onProject.filter(({ role }) => !role.includes("logging")) })).to.include({
      status: "warn",
    });
  });
});
