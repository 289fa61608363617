import { Command, CommanderError } from "commander";
import { messageOf } from "../model/text.ts";
import { version } from "../model/version.ts";
import { addCheck } from "./commands/check/command.ts";
import { addCleanup } from "./commands/cleanup/command.ts";
import { addCompletion } from "./commands/completion/command.ts";
import { addDiscover } from "./commands/discover/command.ts";
import { addExport } from "./commands/export/command.ts";
import { addPlan } from "./commands/plan/command.ts";
import { addPreflight } from "./commands/preflight/command.ts";
import { addProbe } from "./commands/probe/command.ts";
import { addRecover } from "./commands/recover/command.ts";
import { addRelease } from "./commands/release/command.ts";
import { addRun } from "./commands/run/command.ts";
import { addStandIn } from "./commands/stand-in/command.ts";
import { addStatus } from "./commands/status/command.ts";
import { EXIT, note } from "./terminal.ts";

const program = new Command("restock")
  .description("Keeps the extended resources on Kubernetes nodes true.")
  .version(version)
  .option(
    "--kubeconfig <file>",
    "the kubeconfig to use (default: KUBECONFIG, ~/.kube/config, or the pod's service account)",
  )
  .option("--context <name>", "the kubeconfig context to use")
  .configureHelp({ showGlobalOptions: true })
  .addHelpText("after", "\nExit codes: 0 nothing found; 1 changes, stale values or pods at risk; 2 any error.")
  .exitOverride();

for (const add of [
  addRun,
  addStandIn,
  addStatus,
  addPlan,
  addPreflight,
  addDiscover,
  addExport,
  addProbe,
  addRecover,
  addRelease,
  addCheck,
  addCleanup,
  addCompletion,
])
  add(program);

// Node's own exit code for a crash is 1, which here would mean a finding.
process.on("uncaughtException", (error) => {
  console.error(error);
  process.exit(EXIT.error);
});
// A reader that has seen enough, as `head` has, is no error.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
});
// With nowhere to put notes, the exit code must still say what was found.
process.stderr.on("error", () => {});

// kubectl takes `-o=json`, where commander would read "=json".
const end = process.argv.includes("--") ? process.argv.indexOf("--") : process.argv.length;
const argv = process.argv.map((arg, index) => (index < end ? arg.replace(/^(-[flno])=(?=.)/, "$1") : arg));

// No top-level await: the single executable is CommonJS.
program.parseAsync(argv).catch((error) => {
  if (!(error instanceof CommanderError))
    for (const each of error instanceof AggregateError ? error.errors : [error]) note(`error: ${messageOf(each)}`);
  const code = error instanceof CommanderError && error.exitCode === 0 ? EXIT.nothing : EXIT.error;
  // Other requests may still be under way, so the process is ended, but only once its output has gone.
  process.stderr.write("", () => process.stdout.write("", () => process.exit(code)));
});
