// A boot's identity is `bootID/machineID/systemUUID`.

/** Whether an identity is not the recorded one. An empty part says nothing, on either side. */
export function isNewBoot(recorded: string | undefined, current: string): boolean {
  if (recorded === undefined || recorded === current) return false;
  const before = recorded.split("/");
  return current.split("/").some((part, index) => part !== "" && !!before[index] && part !== before[index]);
}

/** The identity to record. A part that the node leaves empty keeps its last value, so that a later change shows. */
export function nextBoot(recorded: string | undefined, current: string): string | undefined {
  if (recorded === current) return recorded;
  const before = recorded?.split("/") ?? [];
  const parts = current.split("/").map((part, index) => part || before[index] || "");
  return parts.some(Boolean) ? parts.join("/") : undefined;
}

/** A machine's other identities can change under its running containers. With the same `bootID`, that is no reboot. */
export function isReboot(recorded: string | undefined, current: string): boolean {
  if (!isNewBoot(recorded, current)) return false;
  const [bootID] = current.split("/");
  return bootID === "" || bootID !== recorded?.split("/")[0];
}
