// Finds the sockets at which something listens.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { Client, dial } from "./grpc.ts";
import type { Paths } from "./paths.ts";

export const isListening = async (path: string): Promise<boolean> => (await dial(path))?.destroy() !== undefined;

/** The sockets in a folder and below it, listening or not. */
export function socketsIn(folder: string, except: readonly string[] = []): string[] {
  try {
    return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
      const path = join(folder, entry.name);
      if (except.includes(path)) return [];
      if (entry.isDirectory()) return socketsIn(path);
      return entry.isSocket() || entry.isSymbolicLink() ? [path] : [];
    });
  } catch {
    // A folder that the kubelet has yet to make, or that was removed meanwhile.
    return [];
  }
}

export async function listeningAmong(sockets: readonly string[]): Promise<string[]> {
  const found = await Promise.all(sockets.map(isListening));
  return sockets.filter((_, index) => found[index]);
}

/** Without `--kubelet-root-dir` it is the usual folder, or else one in which the kernel shows a pod-resources socket. */
function* rootCandidates({ root, plugins }: Paths): Generator<string> {
  yield root ?? dirname(plugins);
  if (root !== undefined) return;
  for (const [, found = ""] of readFileSync("/proc/net/unix", "utf8").matchAll(/ (\/.*)\/pod-resources\/[^/\n]+$/gm))
    if (statSync(found, { throwIfNoEntry: false })?.uid === process.getuid?.()) yield found;
}

/** The running kubelet's `--root-dir`, and a connection to the pod-resources API in it. */
export interface KubeletRoot {
  readonly root: string;
  readonly api: Client;
}

export async function findKubeletRoot(paths: Paths): Promise<KubeletRoot | undefined> {
  for (const root of rootCandidates(paths)) {
    const api = await Client.at(join(root, "pod-resources/kubelet.sock"));
    if (api) return { root, api };
  }
  return undefined;
}

export const describeNoRoot = ({ root, plugins }: Paths): string =>
  `the kubelet has no pod-resources socket in ${root ?? dirname(plugins)}; give its --root-dir as --kubelet-root-dir`;
