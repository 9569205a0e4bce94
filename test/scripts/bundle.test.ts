import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";

describe("the bundles", () => {
  for (const entry of ["cli/main.js", "hook.js", "index.js"])
    it(`hold zod's English messages and none of its translations, in ${entry}`, () => {
      const bundle = readFileSync(join(__dirname, "../../dist", entry), "utf8");
      const languages = [...bundle.matchAll(/^\/\/ .*\/zod\/v4\/locales\/(.+)\.js$/gm)].map(([, name]) => name);
      expect(new Set(languages)).to.have.all.keys("en", "index");
    });
});
