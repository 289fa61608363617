import { after, afterEach, test } from "node:test";
import { lacksRoot } from "../../../harness/kubelet/isolation.ts";
import { endOfLog } from "../../../harness/kubelet/log.ts";
import { startMachine } from "../../../harness/kubelet/machine.ts";

/** Without root a file is skipped, but never in CI. */
export function withRoot(define) {
  if (!lacksRoot()) return define();
  if (process.env.CI) throw new Error("the kubelet tests need root, and CI may not skip them");
  return test(process.argv[1], { skip: "the kubelet tests need root" }, () => {});
}

/** Starts a machine for one test file and hands it to `define`. */
export const withMachine = (options, define) =>
  withRoot(async () => {
    const machine = await startMachine(options);
    afterEach((t) => t.passed || t.diagnostic(endOfLog(machine)));
    after(() => machine.stop());
    return define(machine);
  });
