import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { parseJson, peekContinue, withoutManagedFields } from "../../src/kube/json.ts";

const bytes = (value) => Buffer.from(JSON.stringify(value));
const cut = (value) => parseJson(withoutManagedFields(bytes(value)));
const managedFields = [{ manager: "kubelet", fieldsV1: { "f:spec": { 'k:{"name":"main"}': {} } } }];

test("managedFields is cut from each pod of a page", () => {
  const pod = (name, more) => ({ metadata: { name, ...more }, spec: { containers: [{ name }] } });
  assert.deepEqual(cut({ items: [pod("a", { managedFields }), pod("b"), pod("ü", { managedFields })] }), {
    items: [pod("a"), pod("b"), pod("ü")],
  });
});

test("managedFields is left in where the fields come in another order", () => {
  const pod = { metadata: { labels: {}, managedFields, name: "a", ownerReferences: [{ controller: true }] }, spec: {} };
  assert.deepEqual(cut(pod), pod);
});

test("no text in a pod makes the cut take anything else", () => {
  const piece = fc.constantFrom(
    ',"managedFields":[',
    ']},"spec":',
    "managedFields",
    "spec",
    "]},",
    "]",
    '"',
    "\\",
    ",",
    "é",
  );
  const text = fc.array(piece, { maxLength: 4 }).map((pieces) => pieces.join(""));
  const pod = fc.tuple(text, text, text, text).map(([key, value, field, argument]) => ({
    metadata: { name: "a", annotations: { first: "", [key]: value }, managedFields: [{ fieldsV1: { [field]: {} } }] },
    spec: { containers: [{ args: [argument, key] }] },
  }));
  const rest = ({ metadata, spec }) => ({ ...metadata, managedFields: undefined, spec });
  fc.assert(
    fc.property(fc.array(pod, { maxLength: 3 }), (pods) => assert.deepEqual(cut(pods).map(rest), pods.map(rest))),
    { seed: 1, numRuns: 2000 },
  );
});

test("a page's token is read off its start, and never from an item", () => {
  const page = (metadata) => ({ kind: "PodList", apiVersion: "v1", metadata, items: [{ continue: "item" }] });
  assert.equal(peekContinue(bytes(page({ resourceVersion: "1", continue: "eyJ2-_" }))), "eyJ2-_");
  assert.equal(peekContinue(bytes(page({ resourceVersion: "1" }))), undefined);
});

test("a page that is cut short is an error that quotes none of it", () => {
  const half = bytes({ metadata: { secret: "hunter2", managedFields } }).subarray(0, -5);
  assert.throws(() => parseJson(withoutManagedFields(half)), { message: "the API server's answer is not whole JSON" });
});
