import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { becomes } from "../../harness/wait.ts";
import { KeyedQueue, PRIORITY } from "../../src/controller/node/queue.ts";

/** A queue that is running a strip, which ends only when it is told to, and has bulk work waiting. */
function queueWithStrip(concurrency = 2) {
  const started = [];
  const signals = new EventEmitter();
  const endStrip = () => signals.emit("end");
  const work = async ({ key }) => {
    started.push(key);
    if (key === "strip") await once(signals, "end");
  };
  const queue = new KeyedQueue({ concurrency, work, onAdd() {}, onRetry: (_, error) => assert.fail(error) });
  queue.add("bulk", PRIORITY.bulk);
  queue.add("strip", PRIORITY.urgent);
  return { queue, started, endStrip };
}

test("bulk work gives way to a strip, and a single repair does not", async () => {
  const { queue, started, endStrip } = queueWithStrip();
  queue.add("single", PRIORITY.single);
  await setImmediate();
  assert.deepEqual(started, ["strip", "single"]);
  endStrip();
  await queue.idle();
  assert.deepEqual(started, ["strip", "single", "bulk"]);
});

test("a strip that hangs does not stop bulk work for good", async () => {
  const { started, endStrip } = queueWithStrip();
  await becomes(() => started, ["strip", "bulk"]);
  endStrip();
});

test("a strip that hangs holds bulk work up once, and not for each node that follows", async (t) => {
  const { queue, started, endStrip } = queueWithStrip();
  t.after(endStrip);
  await becomes(() => started, ["strip", "bulk"]);
  queue.add("later bulk", PRIORITY.bulk);
  queue.add("quick strip", PRIORITY.urgent);
  await setImmediate();
  assert.deepEqual(started, ["strip", "bulk", "quick strip", "later bulk"]);
});

test("16 bulk tasks that wait for a slow strip leave every slot to a single repair", async (t) => {
  const { queue, started, endStrip } = queueWithStrip(16);
  t.after(endStrip);
  for (let index = 1; index < 16; index++) queue.add(`bulk ${index}`, PRIORITY.bulk);
  await setImmediate();
  queue.add("single", PRIORITY.single);
  await setImmediate();
  assert.deepEqual(started, ["strip", "single"]);
});

test("bulk work and single repairs share the slots, and a queue that was cleared has them all again", async () => {
  const started = [];
  const signals = new EventEmitter();
  const work = ({ key }) => started.push(key) && once(signals, "end");
  const queue = new KeyedQueue({ concurrency: 1, work, onAdd() {}, onRetry: (_, error) => assert.fail(error) });
  queue.add("single", PRIORITY.single);
  queue.add("dropped", PRIORITY.bulk);
  await setImmediate();
  await setImmediate();
  queue.clear();
  queue.add("bulk", PRIORITY.bulk);
  assert.deepEqual(started, ["single"]);
  signals.emit("end");
  await becomes(() => started, ["single", "bulk"]);
});
