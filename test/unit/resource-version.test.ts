import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { isAtMost } from "../../src/kube/resource-version.ts";

test("resource versions of any length compare as the numbers that they are", () => {
  const version = fc.bigInt({ min: 0n, max: 10n ** 40n });
  const property = fc.property(version, version, fc.bigInt({ min: 0n, max: 2n }), (a, other, step) => {
    for (const b of [other, a + step])
      assert.deepEqual([isAtMost(`${a}`, `${b}`), isAtMost(`${b}`, `${a}`)], [a <= b, b <= a]);
  });
  fc.assert(property, { seed: 1 });
});

test("a version that is not a number is never taken for an old one", () => {
  assert.deepEqual([isAtMost("", "1"), isAtMost("a", "b"), isAtMost("1", "1e3")], [false, false, false]);
});
