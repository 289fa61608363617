import { Command } from "commander";
import { own } from "../model/collections.ts";
import { version } from "../model/version.ts";

const COMMANDS = {
  preflight: async () => (await import("./commands/preflight/command.ts")).addPreflight,
  discover: async () => (await import("./commands/discover/command.ts")).addDiscover,
  plan: async () => (await import("./commands/plan/command.ts")).addPlan,
  status: async () => (await import("./commands/status/command.ts")).addStatus,
  wait: async () => (await import("./commands/wait/command.ts")).addWait,
  recover: async () => (await import("./commands/recover/command.ts")).addRecover,
  release: async () => (await import("./commands/release/command.ts")).addRelease,
  check: async () => (await import("./commands/check/command.ts")).addCheck,
  probe: async () => (await import("./commands/probe/command.ts")).addProbe,
  export: async () => (await import("./commands/export/command.ts")).addExport,
  cleanup: async () => (await import("./commands/cleanup/command.ts")).addCleanup,
  completion: async () => (await import("./commands/completion/command.ts")).addCompletion,
  run: async () => (await import("./commands/run/command.ts")).addRun,
  "stand-in": async () => (await import("./commands/stand-in/command.ts")).addStandIn,
};

/** The program with its commands. `first` is its first argument. */
export async function programFor(first?: string): Promise<Command> {
  const program = new Command("restock")
    .description("Protects pods that use GPUs and other extended resources.")
    .version(version)
    .option(
      "--kubeconfig <file>",
      "the kubeconfig to use (default: KUBECONFIG, ~/.kube/config, or the pod's service account)",
    )
    .option("--context <name>", "the kubeconfig context to use")
    .configureHelp({ showGlobalOptions: true })
    .addHelpText(
      "after",
      "\nExit codes: 0 nothing found; 1 changes, stale values, pods at risk or a node that is not ready; 2 any error.",
    )
    .exitOverride();
  // Another command's code would only take time and memory. Completion reads them all.
  const named = first === "completion" ? undefined : own(COMMANDS, first ?? "");
  const wanted = named ? [named] : Object.values(COMMANDS);
  for (const load of wanted) (await load())(program);
  return program;
}
