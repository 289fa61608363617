// The commands and their flags, from the definitions that --help prints.
import { programFor } from "../../src/cli/program.ts";
import { code, sentence, table } from "./table.ts";

const program = await programFor();
const ownOptions = ({ options }) => options.filter(({ hidden, long }) => !hidden && long !== "--version");
const visibleIn = (parent) =>
  parent.commands.filter((each) => parent.createHelp().visibleCommands(parent).includes(each));
const commands = visibleIn(program);

/** With those of its subcommands. */
const allOptions = (command) => [...ownOptions(command), ...visibleIn(command).flatMap(allOptions)];
const keyOf = ({ flags, description }) => `${flags} ${description}`;
const takersOf = (option) => commands.filter((command) => allOptions(command).map(keyOf).includes(keyOf(option)));
const isShared = (option) => commands.flatMap(allOptions).filter((each) => keyOf(each) === keyOf(option)).length > 1;

function meaningOf({ description, argChoices, defaultValue, defaultValueDescription }) {
  const fallback = defaultValueDescription ?? (Array.isArray(defaultValue) ? undefined : defaultValue);
  return [
    sentence(description),
    ...(argChoices ? [`One of ${argChoices.map(code).join(", ")}.`] : []),
    ...(fallback === undefined || fallback === false ? [] : [`Default ${code(fallback)}.`]),
  ].join(" ");
}

export function sharedFlagsTable() {
  const shared = new Map(
    commands
      .flatMap(allOptions)
      .filter(isShared)
      .map((option) => [keyOf(option), option]),
  );
  const names = (option) =>
    takersOf(option)
      .map((command) => command.name())
      .join(", ");
  return table(
    ["Flag", "Meaning", "Commands"],
    [
      ...ownOptions(program).map((option) => [code(option.flags), meaningOf(option), "all"]),
      ...[...shared.values()].map((option) => [code(option.flags), meaningOf(option), names(option)]),
    ],
  );
}

function describe(command, words) {
  const subcommands = visibleIn(command);
  if (subcommands.length > 0) return subcommands.flatMap((each) => describe(each, [...words, each.name()]));
  const usage = [...words, command.usage().replace("[options]", "").trim()].join(" ").trim();
  // The chart runs these two.
  if (["run", "stand-in"].includes(command.name()))
    return [`${code(usage)}: ${sentence(command.description())} ${code("--help")} lists its flags.`];
  const rows = ownOptions(command)
    .filter((option) => !isShared(option))
    .map((option) => [code(option.flags), meaningOf(option)]);
  return [
    `${code(usage)}: ${sentence(command.description())}`,
    ...(rows.length > 0 ? [table(["Flag", "Meaning"], rows)] : []),
  ];
}

const sectionOf = (command) => [`## ${command.name()}`, ...describe(command, ["restock", command.name()])].join("\n\n");

/** By the name of its marker. */
export const commandSections = Object.fromEntries(commands.map((each) => [each.name(), () => sectionOf(each)]));
