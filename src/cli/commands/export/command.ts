import { type Command, Option } from "commander";
import { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import { list } from "../../../kube/list.ts";
import { resource } from "../../../kube/resources.ts";
import { formatOption, printDocuments } from "../../documents.ts";
import { loadWithoutNodes, requireCrd } from "../../load.ts";
import { collect, handle, type ReaderOptions } from "../../options.ts";
import { EXIT, type ExitCode, note } from "../../terminal.ts";
import { type Autoscaler, exportFor } from "./query.ts";
import { clusterAutoscaler, PROVIDER_NAMES, type ProviderName } from "./query-cluster-autoscaler.ts";
import { karpenter, type NodePool } from "./query-karpenter.ts";

interface ExportOptions extends ReaderOptions {
  readonly filename?: readonly string[];
}

const NODE_POOLS = resource("NodePool", "nodepools", "karpenter.sh");

async function readNodePools(client: KubeClient | undefined): Promise<NodePool[]> {
  const pools =
    client && (await list(client, { resource: NODE_POOLS }, (raw: NodePool) => raw).catch(tolerate(403, 404)));
  return pools?.items ?? [];
}

async function readInput(options: ExportOptions) {
  if (options.filename) {
    // Loaded only here, to keep the file parsers out of the controller's memory.
    const policies = await (await import("../../input/policies.ts")).readPolicyFiles(options.filename);
    return { policies, draNames: new Map(), client: undefined };
  }
  const client = new KubeClient(options);
  return { ...requireCrd(await loadWithoutNodes(client)), client };
}

async function runExport(
  options: ExportOptions,
  autoscalerOf: (client: KubeClient | undefined) => Promise<Autoscaler>,
): Promise<ExitCode> {
  const { policies, draNames, client } = await readInput(options);
  const { documents, advice, untranslated } = exportFor(await autoscalerOf(client), policies, draNames);
  printDocuments(options.output, documents);
  for (const line of advice) note(`note: ${line}`);
  for (const line of untranslated) note(`cannot export ${line}`);
  if (documents.length + untranslated.length === 0)
    note("There is nothing to export: no policy advertises a resource, other than in dryRun.");
  return untranslated.length > 0 ? EXIT.found : EXIT.nothing;
}

export function addExport(program: Command): void {
  const parent = program
    .command("export")
    .description("tell an autoscaler what policies advertise, so that a pool can scale from zero");
  const target = (name: string, description: string) =>
    parent
      .command(name)
      .description(description)
      .option(
        "-f, --filename <path>",
        "a file or folder of policies, or - for standard input; may be repeated (default: the cluster's)",
        collect,
      )
      .addOption(formatOption());

  handle(target("karpenter", "print a NodeOverlay for each policy's fixed quantities"), (options: ExportOptions) =>
    runExport(options, async (client) => karpenter(await readNodePools(client))),
  );
  handle(
    target("cluster-autoscaler", "print the tags or annotations for each policy's node template")
      .addOption(
        new Option("--provider <name>", "cluster-autoscaler's cloud provider")
          .choices(PROVIDER_NAMES)
          .makeOptionMandatory(),
      )
      .option(
        "--startup-taint <key>",
        "a key that you also pass to cluster-autoscaler's --startup-taint; may be repeated",
        collect,
      ),
    (options: ExportOptions & { provider: ProviderName; startupTaint?: readonly string[] }) =>
      runExport(options, async () => clusterAutoscaler(options.provider, options.startupTaint)),
  );
}
