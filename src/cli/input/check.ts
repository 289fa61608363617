import { closest, distance } from "fastest-levenshtein";
import * as z from "zod";
import type { Path } from "./locate.ts";
import { type Manifest, withoutNulls } from "./manifests.ts";

function fieldsAt(root: z.ZodType, path: Path): string[] {
  const unwrap = (schema: unknown): unknown =>
    schema instanceof z.ZodOptional || schema instanceof z.ZodDefault ? unwrap(schema.unwrap()) : schema;
  const child = (schema: unknown, step: PropertyKey): unknown => {
    if (schema instanceof z.ZodArray) return schema.element;
    return schema instanceof z.ZodObject ? schema.shape[String(step)] : undefined;
  };
  const found = path.reduce<unknown>((schema, step) => unwrap(child(schema, step)), root);
  return found instanceof z.ZodObject ? Object.keys(found.shape) : [];
}

function suggestion(key: string, fields: readonly string[]): string {
  const near = fields.find((field) => field.toLowerCase() === key.toLowerCase()) ?? closest(key, fields);
  const isNear = near !== undefined && distance(key.toLowerCase(), near.toLowerCase()) <= Math.max(2, key.length / 3);
  return isNear ? `did you mean "${near}"?` : `the fields here are ${fields.join(", ")}`;
}

function wording(issue: z.core.$ZodRawIssue): string | undefined {
  const { code, input } = issue;
  if (input === undefined) return "is required";
  if (code === "invalid_value") return `must be ${issue.values.join(" or ")}, not ${JSON.stringify(input)}`;
  if (code === "too_small" && issue.origin === "number") return `must be at least ${issue.minimum}`;
  if (code !== "invalid_type") return undefined;
  const isScalar = typeof input === "number" || typeof input === "boolean";
  if (issue.expected === "string" && isScalar) return `must be text, but YAML reads it as ${input}; put it in quotes`;
  const names: Record<string, string> = {
    array: "a list",
    object: "a map",
    record: "a map",
    string: "text",
    boolean: "true or false",
    int: "a whole number",
  };
  return `must be ${names[issue.expected] ?? `a ${issue.expected}`}${isScalar || typeof input === "string" ? `, not ${JSON.stringify(input)}` : ""}`;
}

/** The manifest's body as the schema reads it. If it cannot, the reasons are added to `errors`. */
export function check<S extends z.ZodType>(
  schema: S,
  { body, fault }: Manifest,
  errors: Error[],
): z.output<S> | undefined {
  const result = schema.safeParse(withoutNulls(body), { error: wording });
  const issues = result.error?.issues ?? [];
  const unknown = issues.filter((issue) => issue.code === "unrecognized_keys");
  for (const { keys, path } of unknown) {
    for (const key of keys)
      errors.push(fault([...path, key], `unknown field; ${suggestion(key, fieldsAt(schema, path))}`));
  }
  // A misspelt field is also a missing one, and once is enough to hear of it.
  if (unknown.length === 0) for (const { path, message } of issues) errors.push(fault(path, message));
  return result.data;
}

const MAX_ERRORS = 20;

export function throwIfAny(errors: readonly Error[]): void {
  const more = errors.length > MAX_ERRORS ? [new Error(`and ${errors.length - MAX_ERRORS} more`)] : [];
  if (errors.length > 0) throw new AggregateError([...errors.slice(0, MAX_ERRORS), ...more]);
}
