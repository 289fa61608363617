// How long a new or rebooted node is given to get its resources, with or without a gate.

import { DEFAULT_TIMEOUT_SECONDS } from "../../api/schema.ts";
import type { ActiveClaim } from "../claims/active.ts";
import { bootedAtOf, type Context } from "../claims/context.ts";
import type { Gates } from "./gates.ts";
import { startedAt } from "./states.ts";

export function startsUntil(context: Context, claim: ActiveClaim, gates: Gates): number {
  const beganAt = Math.max(context.node.createdAt, bootedAtOf(context) ?? 0, startedAt(gates.gateOf(claim)) ?? 0);
  return beganAt + (claim.source.spec.gate?.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS) * 1000;
}
