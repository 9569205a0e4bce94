import { scenario } from "../support/scenario";
import { interleave, schedules } from "./interleaving";
import { ENDINGS, live, plans } from "./life";
import { liveAsNodes, plansOfNodes } from "./nodes";

describe("a short seeded chaos run", () => {
  plans(1, 8).forEach((plan, index) => {
    const options = { needsNamespaces: ENDINGS[plan.ending].smallDisk };
    scenario(
      `a guest that ends as ${plan.ending} keeps its promises, with the fault: ${plan.fault}`,
      options,
      async (rig) => {
        await live(rig, index + 1, plan);
      },
    );
  });

  for (const [index, plan] of plansOfNodes(1, 4).entries())
    scenario(
      `${plan.nodes} nodes keep their promises when one ends as ${plan.ending}, with the fault: ${plan.fault}`,
      async (rig) => {
        await liveAsNodes(rig, index + 1, plan);
      },
    );
});

describe("a short seeded exploration", () => {
  for (const [index, schedule] of schedules(1, 4).entries())
    scenario(
      `interleaving ${index + 1} of a ${schedule.launch} launch and a cancel keeps the promises`,
      async (rig) => {
        await interleave(rig, schedule);
      },
    );
});
