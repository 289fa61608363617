import assert from "node:assert/strict";
import { test } from "node:test";
import { Command, Option } from "commander";
import { suggest } from "../../src/cli/commands/completion/suggest.ts";

const program = new Command("tool").option("--kubeconfig <file>").option("--context <name>");
program
  .command("one")
  .argument("[node]")
  .addOption(new Option("-o, --output <format>").choices(["json", "yaml"]));
program.command("many").argument("[node...]").option("--strict").option("-l, --selector <labels>");
program.command("run").option("--elect [true|false]").option("-f, --filename <path>");
program.command("secret", { hidden: true });
program
  .command("export")
  .command("autoscaler")
  .addOption(new Option("--provider <name>").choices(["aws", "gce"]));

const nodeNames = async ({ kubeconfig, context }) =>
  kubeconfig || context ? [`${kubeconfig}-${context}`] : ["cpu-1", "gpu-1", "gpu-2"];

for (const [line, expected] of Object.entries({
  "": "one many run export help",
  m: "many",
  "help m": "many",
  "--context one ": "one many run export help",
  "unknown ": "",
  "export ": "autoscaler help",
  "export autoscaler --provider ": "aws gce",
  "many --s": "--strict --selector",
  "many --k": "--kubeconfig",
  "run -f": "-f",
  "one -o ": "json yaml",
  "one --output=y": "yaml",
  "one --unknown=": "",
  "one -o json g": "gpu-1 gpu-2",
  "one --output=json c": "cpu-1",
  "one gpu-1 ": "",
  "many gpu-1 g": "gpu-2",
  "many --strict c": "cpu-1",
  "many -l ": "",
  "many -l -": "",
  "many -- -": "",
  "many -- c": "cpu-1",
  "run ": "",
  "run --elect ": "true false",
  "run --elect --f": "--filename",
  "run -f ": "files",
  "--kubeconfig=": "files",
  "--kubeconfig a one --context=b=c ": "a-b=c",
})) {
  test(`"${line}" completes to "${expected}"`, async () => {
    const answer = await suggest(program, line.split(" "), nodeNames);
    assert.equal(answer === "files" ? answer : answer.map(({ word }) => word).join(" "), expected);
  });
}

test("the cluster is asked only where a node's name can stand", async () => {
  for (const line of ["", "many -", "many -l ", "one gpu-1 ", "one -o "])
    await suggest(program, line.split(" "), () => assert.fail(line));
});
