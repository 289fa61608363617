import assert from "node:assert/strict";
import { test } from "node:test";
import { DONGLE } from "../../harness/objects.ts";
import { Contests } from "../../src/controller/node/contests.ts";
import { SECOND } from "../support/planning.ts";

const subject = { kind: "resource", name: DONGLE };

test("the fifth overwrite in a minute starts a backoff that doubles, and a quiet minute ends it", () => {
  const contests = new Contests();
  const backoffAfterWriteAt = (second) => {
    contests.wrote("n", { subject, content: "4" }, second * SECOND);
    const {
      contests: [contest],
      wakeAt,
    } = contests.on("n", second * SECOND);
    return contest?.backedOff ? wakeAt / SECOND - second : 0;
  };
  assert.deepEqual(
    [0, 20, 40, 60, 80, 100, 120].map((second) => backoffAfterWriteAt(second)),
    [0, 0, 0, 0, 0, 0, 0],
  );
  assert.deepEqual(
    [200, 201, 202, 203, 204, 205, 207, 211, 219, 235].map((second) => backoffAfterWriteAt(second)),
    [0, 0, 0, 0, 0, 2, 4, 8, 16, 30],
  );
  assert.deepEqual(
    [294, 295].map((second) => contests.on("n", second * SECOND).contests.map((each) => each.subject)),
    [[subject], []],
  );
});

test("a strip for each of many outages is no fight, and one that is undone within an outage is", () => {
  for (const [recovers, expected] of [
    [true, 0],
    [false, 1],
  ]) {
    const contests = new Contests();
    for (let second = 0; second < 8; second++) {
      if (recovers) contests.outageEnded("n");
      contests.wrote("n", { subject, content: "0", forOutage: true }, second * SECOND);
    }
    assert.equal(contests.on("n", 8 * SECOND).contests.length, expected);
  }
});
