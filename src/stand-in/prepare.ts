// All that can be done before a kubelet listens, so that little is left to do once it does.
import { type FSWatcher, mkdirSync, rmSync, watch } from "node:fs";
import { join } from "node:path";
import { STAND_IN } from "../model/names.ts";
import { messageOf } from "../model/text.ts";
import { type Allocation, offersOf, tryCheckpoint, versionOf, type Wanted } from "./checkpoint.ts";
import { Endpoint } from "./endpoint.ts";
import { Client } from "./grpc.ts";
import type { Paths } from "./paths.ts";

/** What the stand-in has for one start of the kubelet. */
export interface Prepared {
  readonly endpoints: readonly Endpoint[];
  /** The endpoint of `restock.dev/stand-in`, which tells the cluster that the node's counts may be the stand-in's. */
  readonly marker: Endpoint;
  /** What pods hold of the endpoints' resources. */
  readonly saved: readonly Allocation[];
  /** Why some pods cannot be kept, if that is so. */
  readonly problem: string | undefined;
  readonly checkpointVersion: string;
  /** False once the checkpoint has changed, or a mount or a clean-up has taken the sockets away. */
  isCurrent(): boolean;
  close(): void;
}

/** `served` are the resources that their real plugin has served in this boot. */
export async function prepare(paths: Paths, wanted: Wanted, served: ReadonlySet<string>): Promise<Prepared> {
  const checkpointVersion = versionOf(paths.checkpoint);
  let { checkpoint, problem } = tryCheckpoint(paths.checkpoint);
  const socket = (name: string | number) => join(paths.own, `${name}.sock`);
  const marker = new Endpoint(STAND_IN, [{ id: "stand-in", numaNodes: [] }], socket("marker"));
  const endpoints: Endpoint[] = [];
  for (const [resource, devices] of offersOf(checkpoint, wanted)) {
    try {
      if (!served.has(resource)) endpoints.push(new Endpoint(resource, devices, socket(endpoints.length)));
    } catch (error) {
      problem = messageOf(error);
    }
  }
  const removeSockets = () => rmSync(paths.own, { recursive: true, force: true });
  removeSockets();
  mkdirSync(paths.own, { recursive: true, mode: 0o750 });
  await Promise.all([marker, ...endpoints].map((endpoint) => endpoint.listen()));
  const folderVersion = versionOf(paths.own);
  const isOffered = (name: string) =>
    endpoints.some(({ resource, devices }) => resource === name && devices.length > 0);
  return {
    endpoints,
    marker,
    saved: checkpoint?.allocations.filter(({ resource }) => isOffered(resource)) ?? [],
    problem,
    checkpointVersion,
    isCurrent: () => versionOf(paths.checkpoint) === checkpointVersion && versionOf(paths.own) === folderVersion,
    close() {
      for (const endpoint of [...endpoints, marker]) endpoint.close();
      removeSockets();
    },
  };
}

/** A mount sends no event, and a folder cannot always be watched. */
const MAX_LOOK_EVERY_MS = 100;

/** Waits until the kubelet listens. Gives nothing if what was prepared goes out of date first. */
export async function waitForKubelet(paths: Paths, prepared: Prepared): Promise<Client | undefined> {
  let everyMs = 1;
  let wake = () => {};
  let watcher: FSWatcher | undefined;
  try {
    // A socket's file appears a moment before it takes connections, so each change is followed by a few quick looks.
    watcher = watch(paths.plugins, () => {
      everyMs = 1;
      wake();
    }).on("error", () => {});
  } catch {
    // The node has run out of inotify watches.
  }
  try {
    for (;;) {
      const kubelet = await Client.at(paths.kubelet);
      if (kubelet || !prepared.isCurrent()) return kubelet;
      await new Promise<void>((resolve) => {
        wake = resolve;
        setTimeout(resolve, everyMs);
        everyMs = Math.min(everyMs * 2, watcher ? MAX_LOOK_EVERY_MS : 10);
      });
    }
  } finally {
    // Closing it can take milliseconds, which the kubelet does not wait for.
    setTimeout(() => watcher?.close(), 1000).unref();
  }
}
