import { Argument, type Command } from "commander";
import type { Shell } from "../completion-scripts";
import { define } from "../define";
import { writeOut } from "../output";

const SHELLS: Shell[] = ["bash", "zsh", "fish"];

export function defineCompletionCommands(program: Command): void {
  define(
    program
      .command("completion")
      .description("print the script that makes a shell complete commands, flags and lanes")
      .addArgument(new Argument("<shell>").choices(SHELLS)),
    {
      examples: [
        'eval "$(lanes completion bash)"  # in ~/.bashrc',
        'eval "$(lanes completion zsh)"  # in ~/.zshrc, after compinit',
        "lanes completion fish > ~/.config/fish/completions/lanes.fish",
      ],
      run: async (_lanes, _args, [shell]) => {
        await writeOut((await import("../completion-scripts.js")).SCRIPTS[shell as Shell]);
        return undefined;
      },
    },
  );
  // The scripts run this at each Tab, so a saved script does not go stale.
  program
    .command("__complete", { hidden: true })
    .argument("[words...]")
    .action(async (words: string[]) => {
      const { kind, candidates } = await (await import("../completion.js")).completeWithLanes(program, words);
      await writeOut([kind, ...candidates.map(({ word, help }) => `${word}\t${help}`), ""].join("\n"));
    });
}
