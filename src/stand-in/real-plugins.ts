// What can be told of the real plugins from their sockets and from the kubelet. None is ever asked for its devices: a
// second reader of a plugin's list can take the updates that are meant for the kubelet.
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type Checkpoint, type Device, type HealthyDevices, versionOf } from "./checkpoint.ts";
import { Client } from "./grpc.ts";
import type { Paths } from "./paths.ts";
import { pluginInfo, realDevices } from "./protocol.ts";
import { type KubeletRoot, listeningAmong, socketsIn } from "./sockets.ts";

/** A plugin registers within this time of making its socket, and the kubelet notices within it that one has gone. */
const SETTLE_MS = 1000;

/** A socket that may be a device plugin's. Only one in `plugins_registry` says which resource it serves. */
interface PluginSocket {
  readonly path: string;
  readonly resource?: string;
}

/**
 * The sockets that may serve a resource. `shown` are the resources for which the kubelet shows a real plugin's devices.
 * A socket serves one resource, so each other one that is shown accounts for a socket. A plugin that shows nothing may
 * have yet to list its devices, have no healthy one, or send an empty topology.
 */
export function mayServe(resource: string, sockets: readonly PluginSocket[], shown: Iterable<string>): string[] {
  const unnamed = sockets.filter((socket) => socket.resource === undefined);
  const accounted = [...shown].filter((name) => name !== resource && sockets.every((each) => each.resource !== name));
  const named = sockets.filter((socket) => socket.resource === resource);
  return [...named, ...(unnamed.length > accounted.length ? unnamed : [])].map(({ path }) => path);
}

/** The real plugins of one kubelet, as of the last look. */
export class RealPlugins {
  readonly #identified = new Map<string, PluginSocket[]>();
  #sockets: readonly PluginSocket[] = [];
  #socketsSince = -Infinity;
  /** Undefined where the kubelet did not answer, or the sockets changed as it did. */
  #shown: HealthyDevices | undefined;
  #checkpoint: Checkpoint | undefined;

  constructor(
    private readonly paths: Paths,
    private readonly kubelet: KubeletRoot,
    private readonly checkpoint: () => Checkpoint | undefined,
  ) {}

  /** No socket has come or gone for a while. */
  get isSettled(): boolean {
    return performance.now() >= this.#socketsSince + SETTLE_MS;
  }

  thatMayServe = (resource: string): string[] => mayServe(resource, this.#sockets, this.#shown?.keys() ?? []);

  /**
   * The healthy devices that a real plugin has listed, if it has. `own` are those that the stand-in may have listed.
   * A plugin that sends an empty topology shows only in the checkpoint, and there only if its list is another.
   */
  devicesOf(resource: string, own: readonly Device[]): ReadonlySet<string> | undefined {
    const shown = this.#shown?.get(resource);
    const ids = new Set(shown ?? this.#checkpoint?.healthy.get(resource));
    const mayBeOwn = !shown && ids.size === own.length && own.every(({ id }) => ids.has(id));
    return ids.size === 0 || mayBeOwn ? undefined : ids;
  }

  /** Whether the last look still holds. It is quick, so that the caller can act on it at once. */
  isUnchanged = async (): Promise<boolean> => isDeepStrictEqual(await this.#findSockets(), this.#sockets);

  /** Gives whether the devices may have changed. */
  async look(): Promise<boolean> {
    const checkpoint = this.checkpoint();
    this.#note(await this.#findSockets());
    // The kubelet writes its checkpoint at every list that it gets.
    const isNews = !this.#shown || !this.isSettled || checkpoint !== this.#checkpoint;
    this.#checkpoint = checkpoint;
    if (!isNews) return false;
    if (this.#sockets.length === 0) this.#shown = new Map();
    else {
      this.#shown = await realDevices(this.kubelet.api).catch(() => undefined);
      this.#note(await this.#findSockets());
    }
    return true;
  }

  #note(sockets: readonly PluginSocket[]): void {
    if (isDeepStrictEqual(sockets, this.#sockets)) return;
    this.#sockets = sockets;
    this.#socketsSince = performance.now();
    this.#shown = undefined;
  }

  async #findSockets(): Promise<PluginSocket[]> {
    const { paths, kubelet } = this;
    const inRegistry = await Promise.all(socketsIn(join(kubelet.root, "plugins_registry")).map(this.#identify));
    // The plugins' own folder comes last, since that look is the quick one.
    const others = await listeningAmong(socketsIn(paths.plugins, [paths.kubelet, paths.own]));
    return [...inRegistry.flat(), ...others.map((path) => ({ path }))];
  }

  /** Most of plugins_registry is storage drivers. A socket that does not say what it is may be anything. */
  #identify = async (path: string): Promise<PluginSocket[]> => {
    const client = await Client.at(path);
    if (!client) return [];
    try {
      const key = `${path}/${versionOf(path)}`;
      if (!this.#identified.has(key)) {
        const { type, name } = await pluginInfo(client);
        this.#identified.set(key, type === "DevicePlugin" ? [{ path, resource: name }] : []);
      }
      return this.#identified.get(key) ?? [];
    } catch {
      return [{ path }];
    } finally {
      client.close();
    }
  };
}
