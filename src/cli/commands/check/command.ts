import type { Command } from "commander";
import { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import { plural } from "../../../model/text.ts";
import { listDaemonSets, listPolicies, NO_POLICIES, readNodes } from "../../cluster.ts";
import { findInstall, namespacesWithInstall, PART_OF_RESTOCK } from "../../install.ts";
import { liveLeaseHolder } from "../../lease-holder.ts";
import { collect, handle, namespaceOption, outputOption, type ReaderOptions, selectorOption } from "../../options.ts";
import { EXIT, type ExitCode, note, paint, printStructured, printTable } from "../../terminal.ts";
import { checkController } from "./controller.ts";
import { checkCrd, checkPolicies } from "./crd.ts";
import { checkDaemonSets, checkOrphans, checkOwnTolerations } from "./gates.ts";
import { checkGuard, checkLabelGuard } from "./guard.ts";
import { checkPermissions, checkRecovery } from "./permissions.ts";
import { failed, passed, type Result } from "./result.ts";

interface CheckOptions extends ReaderOptions {
  readonly namespace?: string;
  readonly ignoreDaemonset?: readonly string[];
}

async function checkLease(client: KubeClient, namespace: string): Promise<Result> {
  const holder = await liveLeaseHolder(client, namespace);
  return holder
    ? passed("lease", `${holder} holds and renews it`)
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
  const [install, nodes, { policies } = NO_POLICIES, daemonSets] = await Promise.all([
    findInstall(client, namespace),
    readNodes(client, [], options.selector),
    listPolicies(client).catch(tolerate(404)),
    listDaemonSets(client),
  ]);
  const checks = [
    await checkCrd(client),
    checkController(install, namespace),
    ...(install ? [await checkPermissions(client, install, namespace)] : []),
    install?.elects === false ? passed("lease", "leader election is off") : await checkLease(client, namespace),
    ...(install
      ? [
          await checkGuard(client, install),
          await checkLabelGuard(client, install),
          checkOwnTolerations(install, policies),
        ]
      : []),
    ...checkPolicies(policies),
    ...checkDaemonSets(
      daemonSets.filter(({ id }) => !options.ignoreDaemonset?.includes(id)),
      nodes,
      policies,
    ),
    checkOrphans(nodes, policies),
    ...(install ? [await checkRecovery(client, install, namespace, policies)] : []),
  ];
  const failures = checks.filter(({ ok }) => !ok).length;
  if (!printStructured(options.output, { ok: failures === 0, checks })) {
    printTable(
      ["CHECK", "RESULT", "DETAIL"],
      checks.flatMap(({ name, ok, message, cure }) => [
        [name, ok ? paint("green", "ok") : paint("red", "failed"), message],
        ...(cure ? [["", "", `Cure: ${cure}`]] : []),
      ]),
    );
    note(failures === 0 ? "The install is sound." : `${plural(failures, "check")} failed.`);
  }
  return failures === 0 ? EXIT.nothing : EXIT.found;
}

export function addCheck(program: Command): void {
  const command = program
    .command("check")
    .description("say whether the install is sound")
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
