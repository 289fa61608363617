// Who else is listening: the kubelet, and real plugins. A socket's file outlives a reboot, so only a connection tells.
import { readdirSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import type { Paths } from "./paths.ts";
import { Peer } from "./protocol.ts";

const INFO_DEADLINE_MS = 1000;

export const isListening = (path: string): Promise<boolean> =>
  new Promise((resolve) => {
    const socket = connect(path, () => {
      socket.destroy();
      resolve(true);
    });
    // EAGAIN is a listener whose queue is full.
    socket.on("error", ({ code }: NodeJS.ErrnoException) => resolve(code === "EAGAIN"));
  });

export function socketsIn(folder: string, { recursive = false } = {}): string[] {
  try {
    return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) return recursive ? socketsIn(path, { recursive }) : [];
      return entry.isSocket() || entry.isSymbolicLink() ? [path] : [];
    });
  } catch {
    // A folder that the kubelet has yet to make, or that was removed meanwhile.
    return [];
  }
}

export async function findListening(
  sockets: readonly string[],
  counts: (path: string) => Promise<boolean> | boolean = () => true,
): Promise<string | undefined> {
  const found = await Promise.all(sockets.map(async (path) => (await isListening(path)) && counts(path)));
  return sockets[found.indexOf(true)];
}

/** The socket of a device plugin that listens, and may serve one of these resources. */
export async function findRealPlugin(paths: Paths, resources: readonly string[]): Promise<string | undefined> {
  // Most of plugins_registry is storage drivers. Each socket there says what it is, and one that will not may be anything.
  const mayServe = (path: string) =>
    Peer.once(path, (peer) => peer.pluginInfo(INFO_DEADLINE_MS)).then(
      ({ type, name }) => type === "DevicePlugin" && resources.includes(name),
      () => isListening(path),
    );
  // The plugins' own folder comes last, since that look is quick and the caller acts on it at once.
  return (
    (await findListening(socketsIn(paths.registry, { recursive: true }), mayServe)) ??
    findListening(socketsIn(paths.plugins).filter((path) => path !== paths.kubelet))
  );
}
