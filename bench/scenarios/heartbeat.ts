// What the chart's admission policies cost the API server.
import { NODES } from "../../harness/api.ts";
import { asKubeletOf, installChart, statusGuardBecomes } from "../../harness/guard.ts";
import { mustHelm } from "../../harness/helm.ts";
import { nodeName, range } from "../fleet.ts";
import { median } from "../statistics.ts";

let beats = 0;

/** The median time of a kubelet's status write, one at a time. */
export async function timeHeartbeats({ api, nodes }) {
  const times = [];
  for (const index of range(500)) {
    const name = nodeName(index % nodes);
    const conditions = [{ type: "Ready", lastHeartbeatTime: new Date(Date.now() + ++beats * 1000).toISOString() }];
    const sentAt = performance.now();
    await api.strategicPatch(`${NODES}/${name}/status`, { status: { conditions } }, asKubeletOf(name));
    times.push(performance.now() - sentAt);
  }
  return median(times);
}

export async function timeHeartbeatsUnderChart(testbed) {
  await installChart(testbed.cluster, {});
  const ms = await timeHeartbeats(testbed);
  await mustHelm(testbed.cluster, ["uninstall", "restock"]);
  await statusGuardBecomes(testbed.api, false);
  return ms;
}
