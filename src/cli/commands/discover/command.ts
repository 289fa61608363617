import type { Command } from "commander";
import { parseSelector } from "../../../model/selector.ts";
import { plural } from "../../../model/text.ts";
import { formatOption, printDocuments } from "../../documents.ts";
import { loadFleet, sourceOf } from "../../load.ts";
import { handle, type ReaderOptions, selectorOption } from "../../options.ts";
import { EXIT, type ExitCode, note } from "../../terminal.ts";
import { discover } from "./query.ts";

interface DiscoverOptions extends ReaderOptions {
  readonly by?: string;
  readonly nodes?: string;
}

async function runDiscover(options: DiscoverOptions): Promise<ExitCode> {
  const within = options.selector ? parseSelector(options.selector) : [];
  if (within.some(({ operator }) => operator === "Gt" || operator === "Lt"))
    throw new Error("a policy's selector cannot compare with < or >");
  const fleet = await loadFleet(sourceOf(options), {
    selector: options.selector,
    readiness: "all-slices",
    policiesAreOptional: true,
  });
  const { documents, doubts } = discover(fleet, within, options.by);
  printDocuments(options.output, documents, 3);
  for (const doubt of doubts) note(doubt);
  note(`Read ${plural(fleet.nodes.length, "node")} and changed nothing. Policies to add: ${documents.length}.`);
  return EXIT.nothing;
}

export function addDiscover(program: Command): void {
  const command = program
    .command("discover")
    .description("print the policies that protect your nodes, and name the odd nodes; it changes nothing")
    .option("--by <label>", "the label that names a node's pool (default: Karpenter's or your cloud's, or pool)")
    .option(
      "--nodes <path>",
      "read nodes, and any ResourceSlices, DeviceClasses and policies, from this file and use no cluster",
    )
    .addOption(selectorOption())
    .addOption(formatOption());
  handle(command, runDiscover);
}
