import { clip } from "./text.ts";

/** Resource name to amount, in the kubelet's units: millicores for `cpu`, whole units for all else. */
export type Amounts = ReadonlyMap<string, number>;
export type RawAmounts = Readonly<Record<string, string | number>>;

/** 8Pi. The API server checks a count in thousandths held in 64 bits, which overflow just above it. */
export const MAX_COUNT = 2 ** 53;

/** The exponent is short because both this parser and the API server's would expand it. */
export const QUANTITY_PATTERN = "^([+-]?)([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$";
const QUANTITY = new RegExp(QUANTITY_PATTERN);
const NANO = 1_000_000_000n;
const DECIMAL: Readonly<Record<string, number>> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };
const BINARY = "KMGTPE";

const divideUp = (a: bigint, b: bigint): bigint => (a + b - 1n) / b;

/** A quantity in billionths, rounded away from zero as the API server does. */
export function parseNano(quantity: string | number): bigint | undefined {
  const text = String(quantity);
  const match = text.length <= 64 ? QUANTITY.exec(text) : null;
  if (!match) return undefined;
  const [, sign, digits = "", suffix = ""] = match;
  const [whole = "", fraction = ""] = digits.split(".");
  let value = BigInt(whole + fraction);
  let exponent = 9 - fraction.length;
  if (suffix.endsWith("i")) value <<= BigInt(10 * (BINARY.indexOf(suffix.charAt(0)) + 1));
  else exponent += DECIMAL[suffix] ?? Number(suffix.slice(1));
  value = exponent >= 0 ? value * 10n ** BigInt(exponent) : divideUp(value, 10n ** BigInt(-exponent));
  return sign === "-" ? -value : value;
}

export function parseAmount(name: string, quantity: string | number): number | undefined {
  const nano = parseNano(quantity);
  if (nano === undefined || nano < 0n) return undefined;
  return Number(divideUp(nano, name === "cpu" ? 1_000_000n : NANO));
}

export function parseAmounts(raw: RawAmounts | null | undefined): Map<string, number> {
  const amounts = new Map<string, number>();
  for (const [name, quantity] of Object.entries(raw ?? {})) amounts.set(name, parseAmount(name, quantity) ?? 0);
  return amounts;
}

export type Count = { kind: "count"; count: number } | { kind: "invalid"; why: string };

/** Reads a value that an extended resource may have: whole, not negative, and at most `MAX_COUNT`. */
export function parseCount(quantity: string | number): Count {
  if (typeof quantity === "number" && Number.isSafeInteger(quantity) && quantity >= 0)
    return { kind: "count", count: quantity };
  const invalid = (why: string): Count => ({
    kind: "invalid",
    why: `${JSON.stringify(clip(String(quantity), 64))} ${why}`,
  });
  const nano = parseNano(quantity);
  if (nano === undefined) return invalid("is not a number, such as 4, 10k or 1.5Gi");
  if (nano < 0n) return invalid("is negative");
  if (nano > BigInt(MAX_COUNT) * NANO) return invalid("is too large; the most is 8Pi");
  if (nano % NANO !== 0n) return invalid(`is ${Number(nano) / 1e9}; an extended resource must be a whole number`);
  return { kind: "count", count: Number(nano / NANO) };
}

/** For people: `1500m`, `4`, `20Gi`. Counts under 1Mi stay plain, since 1024 devices are not 1Ki. */
export function formatAmount(name: string, amount: number): string {
  if (name === "cpu") return amount % 1000 === 0 ? String(amount / 1000) : `${amount}m`;
  for (let power = BINARY.length; power >= 2; power--) {
    const unit = 1024 ** power;
    if (amount >= unit && amount % unit === 0) return `${amount / unit}${BINARY.charAt(power - 1)}i`;
  }
  return String(amount);
}
