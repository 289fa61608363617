import { Argument, type Command } from "commander";
import { print, safe } from "../../terminal.ts";
import { LIST_NODES, listNodeNames, nodeNamesOrNone } from "./node-names.ts";
import { NO_FILES, OFFER_FILES, SCRIPTS } from "./scripts.ts";
import { suggest } from "./suggest.ts";

const SETUP = `
To turn it on:
  bash     echo 'eval "$(restock completion bash)"' >> ~/.bashrc
  zsh      echo 'eval "$(restock completion zsh)"' >> ~/.zshrc    # after compinit
  fish     restock completion fish > ~/.config/fish/completions/restock.fish
  kubectl  save it as an executable named kubectl_complete-restock on the PATH`;

export function addCompletion(program: Command): void {
  program
    .command("completion")
    .description("print the script that completes commands, flags and node names")
    .addArgument(new Argument("<shell>", "the shell, or kubectl for the plugin").choices(Object.keys(SCRIPTS)))
    .addHelpText("after", SETUP)
    .action((shell: keyof typeof SCRIPTS) => {
      for (const line of SCRIPTS[shell].split("\n")) print(line);
    });

  program
    .command("__complete", { hidden: true })
    .argument("[words...]")
    .action(async (words: string[]) => {
      const suggestions = await suggest(program, words, nodeNamesOrNone);
      if (suggestions === "files") return print(OFFER_FILES);
      // Not through `print`, which would escape the tab.
      for (const { word, description } of suggestions)
        process.stdout.write(`${safe(word)}${description ? `\t${safe(description)}` : ""}\n`);
      print(NO_FILES);
    });

  program.command(LIST_NODES, { hidden: true }).action(async () => {
    for (const name of await listNodeNames(program.opts())) print(name);
  });
}
