import { type Command, InvalidArgumentError, Option } from "commander";
import type { ConfigOptions } from "../kube/config/index.ts";
import type { ExitCode, Output } from "./terminal.ts";

export interface ReaderOptions extends ConfigOptions {
  readonly output?: Output;
  readonly selector?: string;
}

export const outputOption = (): Option =>
  new Option("-o, --output <format>", "output format").choices(["json", "yaml", "wide"]);

export const selectorOption = (): Option =>
  new Option("-l, --selector <labels>", "only the nodes with these labels, such as pool=gpu");

export const yesOption = (): Option => new Option("-y, --yes", "do not ask first");

export const namespaceOption = (): Option =>
  new Option("-n, --namespace <name>", "the namespace restock is installed in (default: look for it)");

export const wholeNumber =
  (least: number, most: number) =>
  (text: string): number => {
    if (!/^\d+$/.test(text) || Number(text) < least || Number(text) > most)
      throw new InvalidArgumentError(`It must be a whole number from ${least} to ${most}.`);
    return Number(text);
  };

export function trueOrFalse(text: string): boolean {
  if (text !== "true" && text !== "false") throw new InvalidArgumentError("It must be true or false.");
  return text === "true";
}

export const collect = (value: string, earlier: readonly string[] = []): string[] => [...earlier, value];

/** Gives a command its body, which takes its arguments and all options, global ones too, and returns the exit code. */
export function handle<O>(command: Command, body: (options: O, args: string[]) => Promise<ExitCode>): void {
  command.action(async () => {
    process.exitCode = await body(command.optsWithGlobals() as O, command.args);
  });
}
