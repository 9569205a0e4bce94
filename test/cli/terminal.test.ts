import { expect } from "chai";
import { bootGuest, runGuest } from "../support/guest";
import { scenario } from "../support/scenario";

describe("cost, and output for a terminal", () => {
  scenario(
    "cost adds up by issue, lane and attempt, at the user's prices, and a terminal gets progress and tables",
    async (rig) => {
      await Promise.all([
        runGuest(rig, "sleep 2", { stack: "issue-7-a" }),
        runGuest(rig, "exit 1", { stack: "issue-7-b" }),
        runGuest(rig, "true", { stack: "issue-8" }),
      ]);
      rig.write("lanes.yaml", "prices:\n  e2-standard-2: 3600\n");
      await Promise.all(["issue-7-a", "issue-7-b", "issue-8"].map((stack) => rig.gone(stack)));
      const { issues, usd, prices_as_of } = await rig.succeeds("cost --issue 7");
      const [a, b] = issues[0].lanes;
      expect([issues.length, a.lane, b.attempts[0].status, prices_as_of]).to.deep.equal([
        1,
        "issue-7-a",
        "dead",
        "2026-09",
      ]);
      expect(a.usd.work).to.be.at.least(2).and.closeTo(a.attempts[0].seconds.work, 0.6);
      expect(usd.total).to.be.closeTo(a.usd.total + b.usd.total, 0.001);

      const byIssue = await rig.succeeds("cost --by issue");
      expect(byIssue.groups.map(({ key, attempts }) => [key, attempts])).to.have.deep.members([
        [7, 2],
        [8, 1],
      ]);
      expect(byIssue.groups.find(({ key }) => key === 7).usd).to.deep.equal(usd);
      expect((await rig.succeeds("cost --by intent")).groups).to.deep.equal([
        { key: "cpu-small", attempts: 3, usd: byIssue.usd, left_out: [] },
      ]);
      expect((await rig.onTerminal("cost --by owner")).stdout).to.match(/│ \S+@\S+ +│ 3 +│/);
      expect((await rig.onTerminal("cost")).stdout)
        .to.match(/│ +issue-7-a +│/)
        .and.not.include('"ok"');
      const latch = rig.latch();
      await bootGuest(rig, `printf '\\033]0;title\\007epoch 1\\n'; ${latch.wait}`, { stack: "issue-9" });
      await rig.logged("epoch", "issue-9");
      const waiting = rig.onTerminal("wait --issue 9");
      await waiting.printed(/[⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏] \d+s issue-9: workload/);
      latch.open();
      expect((await waiting).stdout).to.not.include("\x1b]0;");
    },
  );
});
