import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { container } from "../../harness/objects.ts";
import { compileExpression } from "../../src/api/expression.ts";
import { namesOwnedByNfd, slimNode } from "../../src/model/node.ts";
import { formatAmount, parseAmount, parseCount } from "../../src/model/quantity.ts";
import { matchesAll, parseSelector } from "../../src/model/selector.ts";
import { tolerates } from "../../src/model/taint.ts";
import { pod, rawNode } from "../support/planning.ts";

test("quantities are read in the kubelet's units", () => {
  for (const [name, text, amount] of [
    ["cpu", "2", 2000],
    ["cpu", "1500m", 1500],
    ["cpu", "100u", 1],
    ["memory", "1.5Gi", 1_610_612_736],
    ["memory", "129e6", 129_000_000],
    ["memory", "1E", 1e18],
    ["a.io/b", "10k", 10_000],
    ["a.io/b", "3000m", 3],
    ["a.io/b", "+.5Ki", 512],
    ["a.io/b", "-1", undefined],
    ["a.io/b", "1e999999", undefined],
    ["a.io/b", "Gi", undefined],
  ]) {
    assert.equal(parseAmount(name, text), amount, text);
  }
});

test("a formatted count reads back as itself", () => {
  const counts = fc.tuple(fc.nat(8000), fc.nat(4)).map(([count, power]) => count * 1024 ** power);
  fc.assert(
    fc.property(counts, (count) => parseCount(formatAmount("a.io/b", count)).count === count),
    { seed: 1 },
  );
});

test("selectors follow kubectl's syntax, and find no inherited key", () => {
  const labels = { pool: "gpu", tier: "3" };
  for (const [selector, matches] of [
    ["pool=gpu", true],
    ["pool==gpu,tier!=3", false],
    ["pool in (cpu, gpu),!spot", true],
    ["pool notin (gpu)", false],
    ["spot!=true", true],
    ["tier>2,tier<4", true],
    ["pool>2", false],
    ["constructor", false],
  ]) {
    assert.equal(matchesAll(parseSelector(selector), labels), matches, selector);
  }
  assert.throws(() => parseSelector("a b"), /"a b" is not a label selector/);
});

test("tolerations match by key, value and effect", () => {
  for (const [toleration, matches] of [
    [{ operator: "Exists" }, true],
    [{ key: "k", value: "v" }, true],
    [{ key: "k" }, false],
    [{ key: "k", operator: "Exists", effect: "NoSchedule" }, false],
    [{ key: "other", operator: "Exists" }, false],
  ]) {
    assert.equal(
      tolerates([toleration], { key: "k", value: "v", effect: "NoExecute" }),
      matches,
      JSON.stringify(toleration),
    );
  }
});

test("a pod's request follows the kubelet's formula", () => {
  const plain = (cpu) => container(`c${cpu}`, { cpu });
  const sidecar = (cpu) => container(`s${cpu}`, { cpu }, { restartPolicy: "Always" });
  for (const [spec, cores] of [
    [{ containers: [plain(1), plain(2)] }, 3],
    [{ containers: [plain(1)], initContainers: [plain(5), plain(2)] }, 5],
    [{ containers: [plain(1)], initContainers: [sidecar(2), plain(4)] }, 6],
    [{ containers: [plain(1)], initContainers: [plain(4), sidecar(2)] }, 4],
    [{ containers: [plain(3)], initContainers: [plain(4), sidecar(2)], overhead: { cpu: "1" } }, 6],
    [{ containers: [plain(1)], resources: { requests: { cpu: "7" } }, overhead: { cpu: "1" } }, 8],
    [
      { containers: [plain(64)], status: { containerStatuses: [{ name: "c64", allocatedResources: { cpu: "2" } }] } },
      2,
    ],
  ]) {
    assert.equal(pod("p", spec).requests.get("cpu"), cores * 1000, JSON.stringify(spec));
  }
});

test("a cached pod holds no environment, command or annotation", () => {
  const secretive = container(
    "main",
    { cpu: 1 },
    { env: [{ name: "A", value: "hunter2" }], command: ["hunter2"], args: ["hunter2"] },
  );
  const cached = pod("p", {
    containers: [secretive],
    initContainers: [secretive],
    metadata: { annotations: { a: "hunter2" } },
  });
  assert.doesNotMatch(
    JSON.stringify(cached, (_, value) => (value instanceof Map ? [...value] : value)),
    /hunter2/,
  );
});

test("expressions see whole cores and bytes of native resources only", () => {
  const options = {
    labels: { gpus: "4" },
    annotations: { note: "7", "restock.dev/boot": "x" },
    resources: { cpu: "7900m", "a.io/b": 1, "hugepages-2Mi": 0 },
  };
  const node = slimNode(rawNode(options));
  for (const [source, expected] of [
    ["node.capacity['cpu']", { kind: "count", count: 7 }],
    ["node.allocatable.memory / 1073741824", { kind: "count", count: 32 }],
    ["int(node.labels['gpus']) * int(node.annotations.note)", { kind: "count", count: 28 }],
    ["node.name.startsWith('n') ? 2u : 0u", { kind: "count", count: 2 }],
    ["double(node.capacity.cpu) * 2.0", { kind: "count", count: 14 }],
    ["has(node.labels.spot) ? 1 : 0", { kind: "count", count: 0 }],
    ["node.capacity['a.io/b']", { kind: "missing", key: "a.io/b" }],
    ["node.capacity['hugepages-2Mi']", { kind: "missing", key: "hugepages-2Mi" }],
    ["size(node.annotations['restock.dev/boot'])", { kind: "missing", key: "restock.dev/boot" }],
    ["1 / 0", { kind: "invalid", why: "fails: int divide by zero" }],
    ["0.5", { kind: "invalid", why: '"0.5" is 0.5; an extended resource must be a whole number' }],
    ["9007199254740993", { kind: "invalid", why: '"9007199254740993" is too large; the most is 8Pi' }],
  ]) {
    assert.deepEqual(compileExpression(source).evaluate(node), expected, source);
  }
});

test("an expression that could never work, or that could loop, is broken", () => {
  for (const [source, why] of [
    ["size([1].map(x, x))", /comprehensions/],
    ["{'a': [[1].all(x, true)]}.size()", /comprehensions/],
    ["capacity['cpu']", /unknown variable "capacity"/],
    ["floor(1.5)", /unknown function "floor"/],
    ["(1", /at 1:3/],
  ]) {
    assert.match(compileExpression(source).why, why);
  }
});

test("Node Feature Discovery's short names are in its default domain", () => {
  const node = slimNode(rawNode({ annotations: { "nfd.node.kubernetes.io/extended-resources": "sgx,a.io/b" } }));
  assert.deepEqual(namesOwnedByNfd(node), ["feature.node.kubernetes.io/sgx", "a.io/b"]);
});
