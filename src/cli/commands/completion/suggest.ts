// What may come next on a command line. It is all read from the program's own definition, so a new command needs nothing
// here: a value named `node` gets node names, and one named `file` or `path` gets files.
import type { Argument, Command, Option } from "commander";
import type { ConfigOptions } from "../../../kube/config/index.ts";

export interface Suggestion {
  readonly word: string;
  readonly description?: string;
}

export type NodeNames = (config: ConfigOptions) => Promise<string[]>;

interface Line {
  command: Command;
  readonly operands: string[];
  /** By long flag. */
  readonly values: Map<string | undefined, string>;
  /** The flag whose value may come next. */
  open: Option | undefined;
  flagsEnded: boolean;
}

function flagsOf(command: Command): Option[] {
  const help = Object.assign(command.createHelp(), { showGlobalOptions: true });
  return [...help.visibleOptions(command), ...help.visibleGlobalOptions(command)];
}

const flagNamed = (command: Command, name: string): Option | undefined =>
  flagsOf(command).find(({ long, short }) => name === long || name === short);

const isFlag = ({ open, flagsEnded }: Line, word: string): boolean =>
  word.startsWith("-") && !flagsEnded && !open?.required;

function splitFlag(word: string): [name: string, value?: string] {
  const at = word.indexOf("=");
  return at < 0 ? [word] : [word.slice(0, at), word.slice(at + 1)];
}

/** commander's own parser will not do: it acts on `--help`, and refuses a line that is not finished. */
function read(program: Command, words: readonly string[]): Line {
  const line: Line = { command: program, operands: [], values: new Map(), open: undefined, flagsEnded: false };
  for (const word of words) {
    if (isFlag(line, word)) {
      const [name, value] = splitFlag(word);
      const flag = flagNamed(line.command, name);
      if (value !== undefined) line.values.set(flag?.long, value);
      line.open = value === undefined && (flag?.required || flag?.optional) ? flag : undefined;
      line.flagsEnded = word === "--";
    } else if (line.open) {
      line.values.set(line.open.long, word);
      line.open = undefined;
    } else {
      const subcommand = line.command.commands.find((each) => [each.name(), ...each.aliases()].includes(word));
      if (subcommand) line.command = subcommand;
      else if (word !== "help" || line.command.commands.length === 0) line.operands.push(word);
    }
  }
  return line;
}

const placeholderOf = ({ flags }: Option): string => /[<[]([^>\].]+)/.exec(flags)?.[1] ?? "";

/** The last word is the one being typed. For `--flag=val`, the suggestions are values alone. */
export async function suggest(
  program: Command,
  words: readonly string[],
  nodeNames: NodeNames,
): Promise<Suggestion[] | "files"> {
  const typed = words.at(-1) ?? "";
  const line = read(program, words.slice(0, -1));
  const { command, operands, values } = line;
  const beginning = (start: string, all: readonly Suggestion[]) => all.filter(({ word }) => word.startsWith(start));

  async function valuesOf({ argChoices }: Option | Argument, placeholder: string, start: string) {
    if (placeholder === "file" || placeholder === "path") return "files";
    let all = argChoices ?? (placeholder.includes("|") ? placeholder.split("|") : []);
    if (placeholder === "node") {
      const names = await nodeNames({ kubeconfig: values.get("--kubeconfig"), context: values.get("--context") });
      all = names.filter((name) => !operands.includes(name));
    }
    const suggestions = all.map((word) => ({ word }));
    return beginning(start, suggestions);
  }

  if (isFlag(line, typed)) {
    const [name, value] = splitFlag(typed);
    if (value !== undefined) {
      const flag = flagNamed(command, name);
      return flag ? valuesOf(flag, placeholderOf(flag), value) : [];
    }
    const flags = flagsOf(command).flatMap(({ long, short, description }) =>
      [long, short].flatMap((word) => (word ? { word, description } : [])),
    );
    return beginning(typed, flags);
  }
  if (line.open) return valuesOf(line.open, placeholderOf(line.open), typed);

  const last = command.registeredArguments.at(-1);
  const argument = command.registeredArguments[operands.length] ?? (last?.variadic ? last : undefined);
  if (argument) return valuesOf(argument, argument.name(), typed);
  const subcommands = (operands.length === 0 ? command.createHelp().visibleCommands(command) : []).map((each) => ({
    word: each.name(),
    description: each.summary() || each.description(),
  }));
  return beginning(typed, subcommands);
}
