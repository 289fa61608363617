// What people get wrong. It is drawn apart from the rest of a history, which it only adds to.
import { DONGLE } from "../objects.ts";
import { seeded } from "../random.ts";

/** Some pods ask for this, and no node has it. */
const ONLY_SCHEDULED = "example.com/absent";

/** Made before a start, and undone after it. */
const PASSING = ["typo", "deleted", "dropped", "blink"];

const withoutPolicyEdit = ({ edits: { policy: _, ...edits }, ...start }) => ({ ...start, edits });

export function withMistakes(history) {
  const { chance, pick } = seeded(`${history.seed}/mistakes`);
  const { policy, starts } = history;
  const kind = chance(0.45) && pick(["passing", "passing", "passing", "hand-patched", "only-scheduled"]);
  if (!kind) return history;
  const listing = (name) => ({ ...policy, devicePlugins: [...policy.devicePlugins, { name, minimum: 0 }] });
  const kept = starts.map(withoutPolicyEdit);
  if (kind === "only-scheduled") return { ...history, policy: listing(ONLY_SCHEDULED), starts: kept };
  if (kind === "hand-patched")
    return {
      ...history,
      handPatched: policy.advertise[0].quantity,
      // The widest pattern meets the name without being told of it.
      policy: { ...(policy.devicePlugins[0].name === "*" ? policy : listing(DONGLE)), advertise: [] },
      starts: kept,
    };
  return { ...history, starts: kept.map((start) => ({ ...start, mistake: pick(PASSING) })) };
}
