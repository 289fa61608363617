import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { expressionsIn, GROUP, isValid, KIND, PLURAL, type ValidPolicy, VERSION } from "../../api/policy.ts";
import { specSchema } from "../../api/schema.ts";
import { DOMAIN_PATTERN } from "../../model/names.ts";
import { loadPolicy } from "../fleet.ts";
import { check, throwIfAny } from "./check.ts";
import { type Manifest, readManifests } from "./manifests.ts";

const IGNORED_METADATA = [
  "namespace",
  "generateName",
  "selfLink",
  "uid",
  "resourceVersion",
  "generation",
  "creationTimestamp",
  "deletionTimestamp",
  "deletionGracePeriodSeconds",
  "ownerReferences",
  "finalizers",
  "managedFields",
];

const strings = z.record(z.string(), z.string()).optional();

const manifestSchema = z.strictObject({
  apiVersion: z.literal(`${GROUP}/${VERSION}`),
  kind: z.literal(KIND),
  metadata: z.strictObject({
    name: z
      .string()
      .max(253)
      .regex(
        new RegExp(DOMAIN_PATTERN),
        "must be lower-case letters, digits, '-' and '.', and begin and end with a letter or digit",
      ),
    labels: strings,
    annotations: strings,
    ...Object.fromEntries(IGNORED_METADATA.map((field) => [field, z.unknown().optional()])),
  }),
  spec: specSchema,
  status: z.unknown().optional(),
});

/** Either half is enough, so that a typo in the other is an error and not a skipped file. */
const isMeantAsPolicy = ({ kind, body }: Manifest): boolean =>
  kind === KIND || String(body.apiVersion).startsWith(GROUP);

/** The policies in these files. It refuses what the API server would, and a broken expression too. */
export async function readPolicyFiles(paths: readonly string[]): Promise<ValidPolicy[]> {
  const errors: Error[] = [];
  const policies = new Map<string, { policy: ValidPolicy; file: string }>();
  for (const manifest of await readManifests(paths, isMeantAsPolicy, `kubectl get ${PLURAL} -o yaml`)) {
    const checked = check(manifestSchema, manifest, errors);
    const policy = checked && (await loadPolicy({ metadata: { name: checked.metadata.name }, spec: checked.spec }));
    if (!policy || !isValid(policy)) continue;
    for (const { name, path } of expressionsIn(policy.spec)) {
      const expression = policy.expressions.get(name);
      if (expression?.kind === "broken") errors.push(manifest.fault(["spec", ...path], expression.why));
    }
    const earlier = policies.get(policy.name);
    if (earlier && !isDeepStrictEqual(earlier.policy.spec, policy.spec)) {
      errors.push(
        manifest.fault(["metadata", "name"], `the policy ${policy.name} is also in ${earlier.file}, with another spec`),
      );
    }
    policies.set(policy.name, { policy, file: manifest.file });
  }
  throwIfAny(errors);
  if (policies.size === 0) throw new Error(`found no ${KIND} in ${paths.join(", ")}`);
  return [...policies.values()].map(({ policy }) => policy);
}
