import { removalsOf } from "../../api/policy.ts";
import { podId } from "../../model/pod.ts";
import { adding, type Step } from "../draft.ts";
import type { PolicyProblem } from "../problem.ts";
import { describeRecovery, OBSTACLES, type Recovery, recoverable } from "./recoverable.ts";

export const notRecovered = (each: Recovery, why: string): PolicyProblem[] =>
  each.policies.map(({ name }) => ({
    policy: name,
    problem: {
      resource: each.resource,
      reason: "NotRecovered",
      message: `${podId(each.pod)} is left alone, though ${describeRecovery(each)}: ${why}`,
    },
  }));

function problemsOf(each: Recovery): PolicyProblem[] {
  // While the resource is away, that is the problem.
  if (each.obstacle === "not-back") return [];
  if (each.obstacle) return notRecovered(each, OBSTACLES[each.obstacle]);
  return each.certainty === "certain"
    ? []
    : notRecovered(each, "there is no proof; look inside it, and run restock recover --possible");
}

/** Picks the pods that the policies have restock remove, and reports those that it may not. */
export const recovery: Step = (context, draft) => {
  const { ownership, staleKinds = [] } = context;
  if (staleKinds.length > 0 || ownership.live.every(({ spec }) => !spec.recovery)) return draft;
  const asked = recoverable(context, draft.node, draft.withoutDevice)
    .map((each) => ({ ...each, policies: each.policies.filter((policy) => removalsOf(policy).includes(each.action)) }))
    .filter(({ policies }) => policies.length > 0);
  const recoveries = asked.filter(({ obstacle, certainty }) => !obstacle && certainty === "certain");
  return adding({ ...draft, recoveries }, { problems: asked.flatMap(problemsOf) });
};
