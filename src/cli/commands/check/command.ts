import type { Command } from "commander";
import { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import { findInstall, type Install, liveLeaseHolder, namespacesWithInstall, PART_OF_RESTOCK } from "../../install.ts";
import { loadFleet } from "../../load.ts";
import { collect, handle, namespaceOption, outputOption, type ReaderOptions, selectorOption } from "../../options.ts";
import { EXIT, type ExitCode, note, printStructured } from "../../terminal.ts";
import { checkAutoscaler } from "./autoscaler.ts";
import { checkCoverage } from "./coverage.ts";
import { checkCrd, checkPolicies } from "./crd.ts";
import { checkDaemonSets, checkOrphans, checkOwnTolerations, checkTaints } from "./gates.ts";
import { checkGuard } from "./guard.ts";
import { checkLabelGuard } from "./label-guard.ts";
import { checkPermissions, checkRecovery } from "./permissions.ts";
import { failed, passed, printChecks, type Result } from "./result.ts";
import { checkStandIn } from "./stand-in.ts";

function checkController(install: Install | undefined, namespace: string): Result {
  if (!install)
    return failed(
      "controller",
      `no restock Deployment is in the namespace ${namespace}`,
      "pass its namespace with -n, or install the chart",
    );
  const { name, available, replicas } = install;
  const message = `${available} of ${replicas} replicas of ${name} are available`;
  return available >= Math.max(1, replicas)
    ? passed("controller", message)
    : failed("controller", message, `kubectl -n ${namespace} describe pods -l ${PART_OF_RESTOCK}`);
}

interface CheckOptions extends ReaderOptions {
  readonly namespace?: string;
  readonly ignoreDaemonset?: readonly string[];
}

async function checkLease(client: KubeClient, namespace: string): Promise<Result> {
  const holder = await liveLeaseHolder(client, namespace);
  return holder
    ? passed("lease", `${holder} is the leader, and is renewing its lease`)
    : failed(
        "lease",
        `nobody is renewing the lease in ${namespace}, so no node is being repaired`,
        `kubectl -n ${namespace} logs -l ${PART_OF_RESTOCK}`,
      );
}

async function findNamespace(client: KubeClient): Promise<string> {
  const found = await namespacesWithInstall(client).catch(tolerate(403));
  if (!found)
    note(`warning: you may not list Deployments everywhere, so only ${client.namespace} is checked; -n names another`);
  if (found && found.length > 1) throw new Error(`restock is installed in ${found.join(" and ")}; name one with -n`);
  return found?.[0] ?? client.namespace;
}

async function runCheck(options: CheckOptions): Promise<ExitCode> {
  const client = new KubeClient(options);
  const namespace = options.namespace ?? (await findNamespace(client));
  const [install, fleet] = await Promise.all([
    findInstall(client, namespace),
    loadFleet(client, { selector: options.selector, daemonSets: true, nodesAreOptional: true }),
  ]);
  const { nodes, policies, daemonSets } = fleet;
  if (!daemonSets) throw new Error("missing permission to list daemonsets.apps, which the gates are checked against");
  const checks = [
    await checkCrd(client),
    checkController(install, namespace),
    ...(install ? [await checkPermissions(client, install, policies)] : []),
    install?.elects === false ? passed("lease", "leader election is off") : await checkLease(client, namespace),
    ...(install
      ? [
          ...(await checkGuard(client, install, nodes, fleet)),
          await checkLabelGuard(client, install, nodes),
          await checkTaints(client, install, nodes, policies),
          checkOwnTolerations(install, policies),
        ]
      : []),
    ...checkPolicies(policies),
    ...checkCoverage(fleet),
    ...(await checkStandIn(client, namespace)),
    ...checkDaemonSets(
      daemonSets.filter(({ id }) => !options.ignoreDaemonset?.includes(id)),
      nodes,
      policies,
    ),
    checkOrphans(nodes, policies),
    ...(install ? [await checkRecovery(client, install, policies)] : []),
    ...(await checkAutoscaler(client, policies)),
  ];
  const ok = checks.every((check) => check.ok);
  if (!printStructured(options.output, { ok, checks })) printChecks(checks);
  return ok ? EXIT.nothing : EXIT.found;
}

export function addCheck(program: Command): void {
  const command = program
    .command("check")
    .description("check that restock is installed correctly, using dry runs that change nothing")
    .addOption(namespaceOption())
    .option(
      "--ignore-daemonset <namespace/name>",
      "a DaemonSet that is meant to wait for the gate; may be repeated",
      collect,
    )
    .addOption(selectorOption())
    .addOption(outputOption());
  handle(command, runCheck);
}
