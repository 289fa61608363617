import { existsSync, readFileSync } from "node:fs";

const LINES = 60;
const WIDTH = 400;

/** The last lines of the latest kubelet, for whoever has to explain a failure. */
export function endOfLog({ kubeletLog }) {
  if (!existsSync(kubeletLog)) return "No kubelet was started.";
  const lines = readFileSync(kubeletLog, "utf8").trimEnd().split("\n").slice(-LINES);
  return ["The end of the kubelet's log:", ...lines.map((line) => line.slice(0, WIDTH))].join("\n");
}
