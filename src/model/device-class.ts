// Reads a DeviceClass. It is apart from dra.ts because the parser for CEL is slow to load.
import { parse } from "@bufbuild/cel";
import type { DeviceClass, Drivers, RawDeviceClass } from "./dra.ts";
import { parseTime } from "./time.ts";
import { identity } from "./wire.ts";

type Expr = ReturnType<typeof parse>["expr"];

function isDeviceDriver({ exprKind }: Expr): boolean {
  const operand =
    exprKind.case === "selectExpr" && exprKind.value.field === "driver" && exprKind.value.operand?.exprKind;
  return !!operand && operand.case === "identExpr" && operand.value.name === "device";
}

const textIn = ({ exprKind }: Expr): string[] =>
  exprKind.case === "constExpr" && exprKind.value.constantKind.case === "stringValue"
    ? [exprKind.value.constantKind.value]
    : [];

/** Finds `device.driver == "NAME"` where all of the expression depends on it. */
function driversIn({ exprKind }: Expr): string[] {
  if (exprKind.case !== "callExpr") return [];
  const { function: operator, args } = exprKind.value;
  if (operator === "_&&_") return args.flatMap(driversIn);
  return operator === "_==_" && args.some(isDeviceDriver) ? args.flatMap(textIn) : [];
}

function driversOf({ selectors = [] }: NonNullable<RawDeviceClass["spec"]>): Drivers {
  if (selectors.length === 0) return { kind: "any" };
  const [name] = selectors.flatMap(({ cel }) => {
    try {
      return driversIn(parse(cel?.expression ?? "").expr);
    } catch {
      // Kubernetes' CEL has syntax that this parser lacks.
      return [];
    }
  });
  return name === undefined ? { kind: "unknown" } : { kind: "one", name };
}

export const slimDeviceClass = ({ metadata, spec = {} }: RawDeviceClass): DeviceClass => ({
  ...identity(metadata),
  createdAt: parseTime(metadata.creationTimestamp) ?? 0,
  serves: spec.extendedResourceName,
  drivers: driversOf(spec),
});
