import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { buildProgram } from "../../cli/program";
import { ROOT } from "../support/processes";
import { PAGES, textOf } from "./pages";

const proseOf = (page: string) => textOf(page).replace(/^ *```.*?^ *```$/gms, "");

/** As GitHub makes them from headings. */
const anchorsOf = (page: string) =>
  [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

const linksOf = (page: string) =>
  [...proseOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].map(([, path, anchor]) => ({
    target: path ? join(dirname(page), path) : page,
    anchor,
  }));

/** Such as `launch` and `plan run`. */
const commandsBelow = (parent): string[] =>
  parent.commands
    .filter((command) => command.name() !== "__complete")
    .flatMap((command) =>
      command.commands.length > 0 ? commandsBelow(command).map((name) => `${command.name()} ${name}`) : command.name(),
    );

describe("the manual", () => {
  it("has no link to a missing file or heading", () => {
    const broken = PAGES.flatMap((page) =>
      linksOf(page)
        .filter(
          ({ target, anchor }) => !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor)),
        )
        .map(({ target, anchor }) => `${page} links to ${target}${anchor ? `#${anchor}` : ""}`),
    );
    expect(broken).to.deep.equal([]);
  });

  it("lists every page in the README, or in the list of commands", () => {
    const listed = ["README.md", "docs/commands.md"].flatMap(linksOf).map(({ target }) => target);
    expect(PAGES.filter((page) => page !== "README.md" && !listed.includes(page))).to.deep.equal([]);
  });

  it("has a section with an example for every command, and links to it from the list of commands", () => {
    const sections = PAGES.filter((page) => page.startsWith("docs/commands/")).flatMap((page) =>
      textOf(page).split(/^#{1,2} /m),
    );
    const linked = linksOf("docs/commands.md").map(({ anchor }) => anchor);
    for (const name of commandsBelow(buildProgram())) {
      const section = sections.find((each) => each.startsWith(`lanes ${name}\n`));
      expect(section, name).to.match(new RegExp(`\`\`\`(console|sh)\n[^\`]*lanes ${name}\\b`));
      expect(linked, name).to.include(`lanes-${name.replace(" ", "-")}`);
    }
  });
});
