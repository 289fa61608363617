import assert from "node:assert/strict";
import { test } from "node:test";
import { requiring } from "../../harness/objects.ts";
import { refusals } from "../../src/kubelet/admission.ts";
import { explain } from "../../src/kubelet/explain.ts";
import { reasonOf } from "../../src/kubelet/refusal.ts";
import { slimNode } from "../../src/model/node.ts";
import { pod, rawNode } from "../support/planning.ts";

const judge = (pods, options = {}) =>
  refusals({ node: slimNode(rawNode(options)), event: "restart", writerOf: () => "plugin" }, pods);
const cores = (name, second, cpu, more = {}) => pod(name, { second, requests: { cpu }, ...more });
const mirror = { metadata: { annotations: { "kubernetes.io/config.mirror": "x" } } };

// What the real kubelet can be made to show is in test/kubelet/preflight.test.ts. The node has 8 cores.
for (const [story, pods, expected, options] of [
  [
    "pods of one second may come in either order",
    [cores("a", 0, 5), cores("b", 0, 5)],
    ["a OutOfcpu possible", "b OutOfcpu possible"],
  ],
  ["a doomed pod takes no share from its own second", [cores("a", 0, 9), cores("b", 0, 5)], ["a OutOfcpu certain"]],
  [
    "doubt carries over only where it decides",
    [cores("a", 0, 5), cores("b", 0, 4), cores("c", 1, 9)],
    ["a OutOfcpu possible", "b OutOfcpu possible", "c OutOfcpu certain"],
  ],
  [
    "a pod that is being deleted takes its share and is not named",
    [cores("a", 0, 5, { metadata: { deletionTimestamp: "x" }, nodeSelector: { pool: "n" } }), cores("b", 1, 5)],
    ["b OutOfcpu certain"],
  ],
  [
    "a critical pod evicts another instead of being refused",
    [cores("a", 0, 5), pod("idle"), cores("b", 1, 5, { priority: 2e9 })],
    ["a Preempting possible"],
  ],
  ["a static pod goes first", [cores("a", 0, 5), cores("b", 1, 5, mirror)], ["a OutOfcpu certain"]],
  [
    "a static pod is exempt from taints",
    [pod("a"), pod("b", mirror)],
    ["a TaintToleration certain"],
    { taints: [{ key: "t", effect: "NoExecute" }] },
  ],
  [
    "the kubelet may restore its own label in time",
    [pod("a", { nodeSelector: { "kubernetes.io/os": "linux" } })],
    ["a NodeAffinity possible"],
  ],
  ["an empty affinity term matches no node", [pod("a", { affinity: requiring({}) })], ["a NodeAffinity certain"]],
  [
    "a pod that has yet to get its device may not",
    [pod("a", { requests: { "a.io/b": 1 }, status: { phase: "Pending" } })],
    ["a UnexpectedAdmissionError possible"],
  ],
]) {
  test(story, () => {
    assert.deepEqual(
      judge(pods, options).map(({ pod, cause, certainty }) => `${pod.name} ${reasonOf(cause)} ${certainty}`),
      expected,
    );
  });
}

test("a fix is the smallest command that repairs the node, and is safe to paste", () => {
  const needing = (...terms) =>
    pod("a", { affinity: requiring(...terms.map((matchExpressions) => ({ matchExpressions }))) });
  const exists = (key) => ({ key, operator: "Exists" });
  for (const [doomed, text] of [
    [needing([exists("a"), exists("b")], [exists("c")]), "kubectl label node n c=true"],
    [needing([{ key: "pool", operator: "DoesNotExist" }]), "kubectl label node n pool-"],
    [needing([{ key: "tier", operator: "Gt", values: ["2"] }]), "kubectl label node n tier=3"],
    [needing([{ key: "a", operator: "In", values: ["x'; reboot"] }]), "kubectl label node n 'a=x'\\''; reboot'"],
  ]) {
    assert.deepEqual(explain("n", judge([doomed])[0]).fix, { kind: "command", text });
  }
});
