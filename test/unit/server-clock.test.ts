import assert from "node:assert/strict";
import { test } from "node:test";
import { ServerClock } from "../../src/kube/time.ts";

const LOCAL = Date.parse("2026-03-01T12:00:00.400Z");
const header = (offsetMs) => new Date(LOCAL + offsetMs).toUTCString();

for (const [story, responses, expected] of [
  ["a clock that agrees is left as it is", [[header(0), 5]], 0],
  ["so is one whose response was slow", [[header(-8000), 9000]], 0],
  ["a server that is ahead is followed", [[header(45_000), 5]], 44_600],
  ["a server that is behind is followed", [[header(-45_000), 5]], -44_395],
  [
    "a response with no date, or a bad one, says nothing",
    [
      [header(45_000), 5],
      [undefined, 5],
      ["soon", 5],
    ],
    44_600,
  ],
  [
    "a clock that is put right is believed again",
    [
      [header(86_400_000), 5],
      [header(0), 5],
    ],
    605,
  ],
]) {
  test(story, (t) => {
    t.mock.method(Date, "now", () => LOCAL);
    const clock = new ServerClock();
    for (const [date, tookMs] of responses) clock.observe(date, tookMs);
    assert.equal(clock.now() - LOCAL, expected);
  });
}
