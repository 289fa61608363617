import { meets } from "./selector.ts";

/** Kept as the API server sent it: the list is written back whole, and fields unknown here must survive that. */
export interface Taint {
  readonly key: string;
  readonly value?: string;
  readonly effect: string;
}

export interface Toleration {
  readonly key?: string;
  readonly operator?: string;
  readonly value?: string;
  readonly effect?: string;
}

export const compares = ({ operator }: Toleration): boolean => operator === "Gt" || operator === "Lt";

function acceptsValue(toleration: Toleration, actual = ""): boolean {
  const { operator = "Equal", value = "" } = toleration;
  if (compares(toleration)) return meets({ key: "", operator, values: [value] }, actual);
  return operator === "Exists" || value === actual;
}

export const tolerates = (tolerations: readonly Toleration[], taint: Taint): boolean =>
  tolerations.some(
    (toleration) =>
      (!toleration.effect || toleration.effect === taint.effect) &&
      (!toleration.key || toleration.key === taint.key) &&
      acceptsValue(toleration, taint.value),
  );

export const describeTaint = ({ key, value, effect }: Taint): string => `${key}${value ? `=${value}` : ""}:${effect}`;
