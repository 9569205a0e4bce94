import { scenario } from "../support/scenario";
import { ENDINGS, live, plans } from "./life";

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
});
