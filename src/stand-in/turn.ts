// The stand-in's turn at one start of the kubelet. Each resource is decided by itself.
//
// Before 1.37 the kubelet knows a plugin only by its resource. A second registration replaces the first, and when either
// of the two hangs up, the kubelet cuts off the one that it has. So the stand-in neither answers nor hangs up while
// another socket may serve the resource. From 1.37 the kubelet falls back on the stand-in once the real plugin has gone,
// so it stays no longer than it must.
import { relative } from "node:path";
import { pause } from "../kube/backoff.ts";
import type { BootOutcome } from "../model/stand-in.ts";
import { messageOf } from "../model/text.ts";
import type { Log } from "../telemetry/log.ts";
import { Admission } from "./admission.ts";
import { followCheckpoint } from "./checkpoint.ts";
import type { Endpoint } from "./endpoint.ts";
import type { Client } from "./grpc.ts";
import type { Paths } from "./paths.ts";
import type { Prepared } from "./prepare.ts";
import { listPods, register } from "./protocol.ts";
import { RealPlugins } from "./real-plugins.ts";
import type { KubeletRoot } from "./sockets.ts";

/** The kubelet allows 100 calls a second to its pod-resources API, for all callers together. */
const QUICK_LOOK_MS = 50;
const SLOW_LOOK_MS = 500;
/** The looks are quick only at first, since the API server may be away for hours. */
const QUICK_FOR_MS = 60_000;
/** How long the node's counts stay in doubt over a socket that the kubelet does not account for. */
const DOUBT_MS = 60_000;
const PLUGIN_LATE_MS = 15 * 60_000;

interface Name {
  readonly endpoint: Endpoint;
  stage: "unregistered" | "registered" | "hung-up";
  hasListed: boolean;
  /** Lets the kubelet have the answer that it is waiting for. */
  release?: () => void;
}

export interface Setting extends KubeletRoot {
  readonly paths: Paths;
  readonly log: Log;
  readonly prepared: Prepared;
  readonly kubelet: Client;
  /** The resources that a real plugin has served in this boot. The turn adds to it. */
  readonly served: Set<string>;
  /** Told at each look, from when there is an outcome. */
  readonly onOutcome: (outcome: BootOutcome) => void;
}

const hasDevices = ({ endpoint }: Name): boolean => endpoint.devices.length > 0;
const isRefusing = (name: Name): boolean => name.hasListed && !hasDevices(name);
const resourcesOf = (names: readonly Name[]): string[] => names.map(({ endpoint }) => endpoint.resource);

export class Turn {
  readonly #names: readonly Name[];
  readonly #plugins: RealPlugins;
  readonly #admission: Admission;
  readonly #lostDevices: BootOutcome["lostDevices"] = [];
  /** Set while the marker is registered. It resolves once the marker's list has been sent. */
  #markerListed: Promise<void> | undefined;
  #problem: string | undefined;

  constructor(private readonly setting: Setting) {
    const { paths, api, prepared } = setting;
    const checkpoint = followCheckpoint(paths.checkpoint, prepared.checkpointVersion);
    this.#names = prepared.endpoints.map((endpoint) => ({ endpoint, stage: "unregistered", hasListed: false }));
    this.#plugins = new RealPlugins(paths, setting, checkpoint);
    this.#admission = new Admission(api, prepared, checkpoint);
    this.#problem = prepared.problem;
  }

  /** Gives true once real plugins serve every resource and the stand-in has hung up; false if the kubelet goes first. */
  async run(): Promise<boolean> {
    const { kubelet, log, onOutcome } = this.setting;
    const names = this.#names;
    const quickUntil = performance.now() + QUICK_FOR_MS;
    let warnsAt = performance.now() + PLUGIN_LATE_MS;
    while (!kubelet.closed.aborted) {
      const isNews = await this.#plugins.look();
      // The marker goes a look after the last name, so that the kubelet cannot take the two in the other order.
      this.#decideMarker();
      for (const name of names) this.#decide(name);
      if (isNews) for (const name of names) await this.#noteIfServed(name);
      if (this.#isAdmitted() || names.every((name) => this.#isServed(name) || isRefusing(name)))
        onOutcome(this.#outcome());
      if (!this.#markerListed && names.every((name) => this.#isServed(name) && name.stage !== "registered"))
        return true;
      const late = performance.now() < warnsAt ? [] : resourcesOf(names.filter((name) => !this.#isServed(name)));
      if (late.length > 0) {
        warnsAt = Infinity;
        log.warn({ event: "plugin-late", resources: late }, "the real plugin has not reported after 15 minutes");
      }
      const isQuick = (this.#markerListed || !this.#isAdmitted()) && performance.now() < quickUntil;
      await pause(isQuick ? QUICK_LOOK_MS : SLOW_LOOK_MS, kubelet.closed);
      if (!this.#isAdmitted()) await this.#admission.look(names.some(({ hasListed }) => hasListed));
    }
    return false;
  }

  #isAdmitted = (): boolean => this.#admission.at !== undefined;

  #isServed = ({ endpoint }: Name): boolean => this.setting.served.has(endpoint.resource);

  #hasRival = ({ endpoint }: Name): boolean => this.#plugins.thatMayServe(endpoint.resource).length > 0;

  /** Whether the kubelet still needs the stand-in for the name. */
  #isNeeded = (name: Name): boolean => !this.#isAdmitted() && !this.#isServed(name);

  #decide(name: Name): void {
    if (name.stage === "hung-up" || this.#hasRival(name)) return;
    if (this.#isNeeded(name)) {
      if (name.stage === "unregistered") this.#register(name);
      name.release?.();
    } else if (name.stage === "registered") {
      if (!this.#isServed(name)) this.#hangUp(name, "the kubelet has admitted its pods");
      // Until the kubelet has noticed which plugin went, it may seem to have been this one.
      else if (this.#plugins.isSettled) this.#hangUp(name, "the real plugin has gone");
    }
  }

  #register(name: Name): void {
    const { endpoint } = name;
    const { resource, devices } = endpoint;
    const { log } = this.setting;
    name.stage = "registered";
    // A list with no device puts no count on the node. All register at once: in turn, they lose the race on a busy node.
    if (hasDevices(name)) this.#markerListed ??= this.#registerMarker();
    endpoint.hooks = {
      // A plugin may come while the kubelet and the stand-in exchange their first calls. Then those wait.
      mayAnswer: async (step) => {
        if (step === "list") await this.#markerListed;
        if ((await this.#plugins.isUnchanged()) && this.#isNeeded(name) && !this.#hasRival(name)) return;
        await new Promise<void>((resolve) => (name.release = resolve));
      },
      listed: () => {
        name.hasListed = true;
        log.info({ event: "list-sent", resource, devices: devices.length }, "sent the list of devices");
      },
      refused: async (method) => {
        this.#admission.asked.add(resource);
        // A socket that is new may be about to register.
        const mayGo = !this.#isNeeded(name) && this.#plugins.isSettled && (await this.#plugins.isUnchanged());
        if (mayGo && name.stage === "registered") this.#hangUp(name, "the kubelet has no other plugin for it");
        log.info({ event: "refused", resource, method }, "refused to hand out a device");
      },
    };
    this.#askToRegister(endpoint).catch((error) => {
      // Hanging up ends a registration that is still waiting.
      if (name.stage === "hung-up") return;
      name.stage = "hung-up";
      this.#problem = `the kubelet did not let it register ${resource}: ${messageOf(error)}`;
      log.warn({ event: "not-registered", resource, err: messageOf(error) }, "could not register");
    });
    // By then the request has left.
    setImmediate(() => log.info({ event: "registering", resource }, "asked the kubelet to register it"));
  }

  #registerMarker(): Promise<void> {
    const { marker } = this.setting.prepared;
    return new Promise((listed) => {
      marker.hooks = { listed };
      this.#askToRegister(marker).catch(() => listed());
    });
  }

  #askToRegister = ({ resource, path }: Endpoint): Promise<unknown> =>
    register(this.setting.kubelet, resource, relative(this.setting.paths.plugins, path));

  #hangUp(name: Name, why: string): void {
    name.endpoint.hangUp();
    name.stage = "hung-up";
    this.setting.log.info({ event: "hung-up", resource: name.endpoint.resource }, `disconnected, since ${why}`);
  }

  /** The names whose count on the node may be the stand-in's, now or soon. */
  #counted = (): Name[] =>
    this.#names.filter(
      (name) =>
        name.stage === "registered" &&
        hasDevices(name) &&
        (this.#isNeeded(name) || (name.hasListed && !this.#isServed(name))),
    );

  #decideMarker(): void {
    const { prepared, log } = this.setting;
    const mayDoubt = performance.now() < (this.#admission.at ?? Infinity) + DOUBT_MS;
    if (!this.#markerListed || (this.#counted().length > 0 && mayDoubt)) return;
    prepared.marker.hangUp();
    this.#markerListed = undefined;
    const silent = resourcesOf(this.#names.filter(({ stage }) => stage === "registered"));
    if (silent.length === 0) log.info({ event: "left" }, "the stand-in has disconnected");
    else
      log.warn({ event: "silent", resources: silent }, "it stays connected, since hanging up could cut a plugin off");
  }

  /** A held container starts on its saved devices, even if the plugin has come back without them. */
  async #noteIfServed(name: Name): Promise<void> {
    const { resource, devices } = name.endpoint;
    const { log, api, served } = this.setting;
    const back =
      !this.#isServed(name) && this.#plugins.devicesOf(resource, name.stage === "unregistered" ? [] : devices);
    if (!back) return;
    served.add(resource);
    log.info({ event: "plugin-back", resource, devices: back.size }, "the real plugin has reported");
    if (!name.hasListed || devices.every(({ id }) => back.has(id))) return;
    for (const { namespace, name, devices } of await listPods(api).catch(() => [])) {
      if (!devices.some((each) => each.resource === resource && each.ids.some((id) => !back.has(id)))) continue;
      this.#lostDevices.push({ namespace, name, resource });
      log.warn({ event: "device-lost", namespace, name, resource }, "the plugin came back without this pod's device");
    }
  }

  #whyAside(): string | undefined {
    const [skipped] = resourcesOf(this.#names.filter((name) => !name.hasListed && !this.#isServed(name)));
    if (this.#problem || skipped === undefined) return this.#problem;
    const [socket = "another socket"] = this.#plugins.thatMayServe(skipped);
    return `the plugin at ${socket} might have served ${skipped}, and answering would have cut it off`;
  }

  #outcome(): BootOutcome {
    const listed = this.#names.filter(({ hasListed }) => hasListed);
    const registered = resourcesOf(listed.filter(hasDevices));
    const reason = this.#whyAside();
    let outcome: BootOutcome["outcome"] = this.#admission.wasTooLate ? "late" : "answered";
    if (listed.length === 0) outcome = "idle";
    return {
      outcome: reason ? "aside" : outcome,
      reason,
      kept: registered.length > 0 ? this.#admission.remaining.size : 0,
      registered,
      refusing: resourcesOf(listed.filter(isRefusing)),
      undecided: resourcesOf(this.#counted()),
      lostDevices: [...this.#lostDevices],
    };
  }
}
