import * as z from "zod";
import { field } from "./schema-rules.ts";

export const MAX_PROBLEMS = 20;
export const MAX_CONFIRMED = 100;
export const MAX_EDITS_OF_A_NAME = 4;

const count = (description: string) => field(z.int32(), description).optional();
const text = (description: string) => field(z.string(), description);
const generation = (description: string) => field(z.int(), description, [], { format: "int64" });

const problem = z.object({
  node: text("The node; empty for a problem of the policy itself."),
  resource: text("The resource, driver or taint concerned, if any."),
  reason: text("The kind of problem, in CamelCase."),
  message: text("What is wrong."),
});

const edit = z.object({
  name: text("The advertised resource."),
  source: text("Its quantity, label or expression."),
  editedAt: field(z.string(), "When its rollout began, if it had one.", [], { format: "date-time" }).optional(),
});

const condition = z.object({
  type: text("Ready or Stalled."),
  status: field(z.enum(["True", "False", "Unknown"]), "Whether the condition holds."),
  reason: text("Why, in CamelCase."),
  message: text("Why, for people."),
  observedGeneration: generation("The generation of the policy that this condition describes."),
  lastTransitionTime: field(z.string(), "When status last changed.", [], { format: "date-time" }),
});

export const statusSchema = field(
  z.object({
    observedGeneration: generation(
      "The generation that this status describes; -1 until restock has seen the policy.",
    ).default(-1),
    matchedNodes: count(
      "Nodes that the selector matches. Until restock has looked at one, it is not counted as ready, waiting or down.",
    ),
    readyNodes: count("Matched nodes that have everything in the policy."),
    waitingNodes: count("Matched nodes that are up and lack something."),
    downNodes: count("Matched nodes whose Ready is Unknown, or that are out-of-service."),
    wouldChangeNodes: count(
      "With dryRun, the nodes whose resources or taints would change, or whose plugin would be restarted.",
    ),
    confirmedPlugins: field(
      z.array(z.string().max(317)).max(MAX_CONFIRMED),
      `Up to ${MAX_CONFIRMED} resources under devicePlugins that some matched node has reported. Only these are added at 0 to a node that lacks them. A pattern confirms none that a matched node has from another writer.`,
    ).optional(),
    servedByDra: field(
      z.array(z.string().max(317)).max(MAX_CONFIRMED),
      "The confirmedPlugins that a DeviceClass also serves. They are added at 0 only where the kubelet is 1.36 or later.",
    ).optional(),
    edits: field(
      z.array(edit).max(30 * MAX_EDITS_OF_A_NAME),
      "The latest edits of each entry under advertise, oldest first, each with name, source and editedAt. Rollouts are timed from them.",
    ).optional(),
    problems: field(
      z.array(problem).max(MAX_PROBLEMS),
      `Up to ${MAX_PROBLEMS} problems, the most serious first, each with node, resource, reason and message.`,
    ).optional(),
    conditions: field(z.array(condition).max(8), "Ready, and Stalled while a person must act.", [], {
      "x-kubernetes-list-type": "map",
      "x-kubernetes-list-map-keys": ["type"],
    }).optional(),
  }),
  "What restock found on the selected nodes.",
);

export type PolicyStatus = z.output<typeof statusSchema>;
export type Edit = z.output<typeof edit>;
export type StatusProblem = z.output<typeof problem>;
export type StatusCondition = z.output<typeof condition>;
