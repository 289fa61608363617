// The building blocks of the policy schema. zod drops refinements from JSON Schema, so each rule is given twice, side
// by side: as CEL for the API server and as a function for files. A test runs one table of cases against both.
import * as z from "zod";
import {
  EXTENDED_PATTERN,
  isExtendedName,
  isValidPattern,
  MAX_RESOURCE_DOMAIN,
  QUALIFIED_PATTERN,
  WILDCARD_PATTERN,
} from "../model/names.ts";
import { parseCount, parseNano, QUANTITY_PATTERN } from "../model/quantity.ts";

export interface Rule<T> {
  cel: string;
  holds(value: T): boolean;
  message: string;
  /** A closer account of one bad value, for files. */
  explain?(value: T): string | undefined;
}

export function field<S extends z.ZodType>(
  schema: S,
  description: string,
  rules: readonly Rule<z.output<S>>[] = [],
  extensions: Record<string, unknown> = {},
): S {
  if (rules.length === 0) return schema.meta({ description, ...extensions });
  const validations = rules.map(({ cel, message }) => ({ rule: cel, message }));
  return schema
    .superRefine((value, context) => {
      const broken = rules.find((rule) => !rule.holds(value));
      if (broken) context.addIssue({ code: "custom", message: broken.explain?.(value) ?? broken.message });
    })
    .meta({ description, "x-kubernetes-validations": validations, ...extensions });
}

export const matching = (pattern: string, message: string): Rule<string> => {
  const regExp = new RegExp(pattern);
  return { cel: `self.matches('${pattern}')`, holds: (text) => regExp.test(text), message };
};

export const nameText = () => z.string().max(317);

const QUALIFIED = new RegExp(QUALIFIED_PATTERN);
export const qualifiedName = (what: string): Rule<string> => ({
  cel: `self.matches('${QUALIFIED_PATTERN}') && self.indexOf('/') <= 253`,
  holds: (text) => QUALIFIED.test(text) && text.indexOf("/") <= 253,
  message: `must be ${what}: an optional domain and /, then up to 63 letters, digits, '-', '_' or '.'`,
});

const FOREIGN_DOMAIN = `!self.contains('kubernetes.io/') && !self.startsWith('requests.') && self.indexOf('/') <= ${MAX_RESOURCE_DOMAIN}`;
const EXTENDED_MESSAGE =
  "must be an extended resource's name, such as example.com/dongle: a domain outside kubernetes.io that does not begin with 'requests.', a /, and up to 63 letters, digits, '-', '_' or '.'";

export const extendedName: Rule<string> = {
  cel: `${FOREIGN_DOMAIN} && self.matches('${EXTENDED_PATTERN}')`,
  holds: isExtendedName,
  message: EXTENDED_MESSAGE,
};

export const extendedNameOrPattern: Rule<string>[] = [
  {
    cel: `self.contains('*') || (${extendedName.cel})`,
    holds: (name) => name.includes("*") || isExtendedName(name),
    message: EXTENDED_MESSAGE,
  },
  {
    cel: `!self.contains('*') || (${FOREIGN_DOMAIN} && self.matches('${WILDCARD_PATTERN}'))`,
    holds: (name) => !name.includes("*") || isValidPattern(name),
    message:
      "a pattern is * alone, or needs a whole domain outside kubernetes.io and one * at its end, such as akri.sh/* or nvidia.com/mig-*",
  },
];

type Quantity = string | number;

export const quantity = (description: string, rule: Rule<Quantity>) =>
  field(
    z.union([z.number(), z.string().max(64)], { error: "must be a number or a quantity, such as 4 or 1.5Gi" }),
    description,
    [rule],
    { "x-kubernetes-int-or-string": true, maxLength: 64, pattern: QUANTITY_PATTERN },
  );

// isInteger() alone refuses 3000m and 1.5Gi, so the quantity is also compared with its own nearest whole number.
export const wholeFrom = (least: number): Rule<Quantity> => ({
  cel:
    `type(self) in [int] ? self >= ${least} && self <= ${2 ** 53} : [quantity(self)].all(q, ` +
    `q.compareTo(quantity('${least}')) >= 0 && q.compareTo(quantity('8Pi')) <= 0 && ` +
    "(q.isInteger() || q.sub(int(q.asApproximateFloat() + 0.5)).compareTo(quantity('0')) == 0))",
  holds(value) {
    const parsed = parseCount(value);
    return parsed.kind === "count" && parsed.count >= least;
  },
  message: `must be a whole number of at least ${least} and at most 8Pi, such as 4, 10k or 1.5Gi`,
  explain(value) {
    const parsed = parseCount(value);
    return parsed.kind === "invalid" ? parsed.why : undefined;
  },
});

export const notNegative: Rule<Quantity> = {
  cel: "type(self) in [int] ? self >= 0 : quantity(self).compareTo(quantity('0')) >= 0",
  holds: (value) =>
    typeof value === "number" ? Number.isInteger(value) && value >= 0 : (parseNano(value) ?? -1n) >= 0n,
  message: "must be an integer or a quantity that is not negative, such as 2, 500m or 1Gi",
};

/**
 * Older API servers, such as 1.30's, cost a rule on an int-or-string as if it filled the request. One call of quantity() for
 * each of 30 entries is what their budget allows; `type(self) == int` would cost as much again, and `in` does not.
 */
export const MAX_ENTRIES = 30;

/** A list keyed by one field. The API server refuses a repeated key by itself. */
export const keyedList = <K extends string, S extends z.ZodType<Record<K, string>>>(
  key: K,
  item: S,
  description: string,
) =>
  z
    .array(item)
    .max(MAX_ENTRIES)
    .superRefine((items, context) => {
      items.forEach(({ [key]: value }, index) => {
        if (items.findIndex((other) => other[key] === value) === index) return;
        context.addIssue({ code: "custom", path: [index, key], message: `"${value}" is listed twice` });
      });
    })
    .meta({ description, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key] })
    .optional();

export const namedList = <S extends z.ZodType<{ name: string }>>(item: S, description: string) =>
  keyedList("name", item, description);
