import { type CelInput, CelScalar, celEnv, celFunc, celType, isCelError, isCelUint, parse, plan } from "@bufbuild/cel";
import { isNativeName } from "../model/names.ts";
import type { Node } from "../model/node.ts";
import { type Amounts, parseCount } from "../model/quantity.ts";
import { parseInt64 } from "../model/selector.ts";
import { clip, messageOf } from "../model/text.ts";
import { type Expression, expressionsIn, type ParsedPolicy, type Policy } from "./policy.ts";

type Expr = ReturnType<typeof parse>["expr"];

const NODE_FIELDS = ["name", "labels", "annotations", "capacity", "allocatable"];
const TYPE_NAMES = ["int", "uint", "double", "string", "bool", "bytes", "list", "map", "type", "null_type"];

// The library's own int() reads "" as 0, which would delete a resource over a blank label.
const strictInt = celFunc("int", [CelScalar.STRING], CelScalar.INT, (text) => {
  const value = parseInt64(text);
  if (value === undefined) throw new Error(`${JSON.stringify(clip(text, 64))} is not an integer`);
  return value;
});
const env = celEnv({ funcs: [strictInt] });

/** Throws for what could never work, and for comprehensions: the library has no cost limit, and they alone loop. */
function check(expr: Expr | undefined): void {
  const kind = expr?.exprKind;
  switch (kind?.case) {
    case "comprehensionExpr":
      throw new Error("comprehensions (all, exists, exists_one, map, filter) are not allowed");
    case "identExpr":
      if (kind.value.name === "node" || TYPE_NAMES.includes(kind.value.name)) return;
      throw new Error(`unknown variable "${kind.value.name}"; the only one is node`);
    case "selectExpr":
      check(kind.value.operand);
      if (kind.value.operand?.exprKind.case !== "identExpr" || NODE_FIELDS.includes(kind.value.field)) return;
      throw new Error(`node has no field "${kind.value.field}"; it has ${NODE_FIELDS.join(", ")}`);
    case "callExpr": {
      const { function: name, target, args } = kind.value;
      const isOperator = !/^[A-Za-z]/.test(name);
      if (!isOperator && !env.funcs.find(name)) throw new Error(`unknown function "${name}"`);
      for (const part of [target, ...args]) check(part);
      return;
    }
    case "listExpr":
      for (const element of kind.value.elements) check(element);
      return;
    case "structExpr":
      for (const { keyKind, value } of kind.value.entries) {
        if (keyKind.case === "mapKey") check(keyKind.value);
        check(value);
      }
  }
}

/** A kubelet may register with a native resource at 0. Leaving it out makes an expression wait instead of being wrong. */
function nativeAmounts(amounts: Amounts): Map<string, bigint> {
  const native = [...amounts].filter(([name, amount]) => isNativeName(name) && amount > 0);
  return new Map(native.map(([name, amount]) => [name, BigInt(name === "cpu" ? Math.floor(amount / 1000) : amount)]));
}

const nodeVariable = (node: Node) =>
  new Map<string, CelInput>([
    ["name", node.name],
    ["labels", new Map(Object.entries(node.labels))],
    // Without restock's own records, so that a write cannot feed back into the value that caused it.
    ["annotations", new Map(Object.entries(node.annotations).filter(([key]) => !key.startsWith("restock.dev/")))],
    ["capacity", nativeAmounts(node.capacity)],
    ["allocatable", nativeAmounts(node.allocatable)],
  ]);

export function compileExpression(source: string): Expression {
  try {
    const parsed = parse(source);
    check(parsed.expr);
    const run = plan(env, parsed);
    return {
      kind: "compiled",
      evaluate(node) {
        const result = run({ node: nodeVariable(node) });
        if (isCelError(result)) {
          const key = /^field not found: (.*)/s.exec(result.message)?.[1];
          return key === undefined
            ? { kind: "invalid", why: `fails: ${clip(result.message, 200)}` }
            : { kind: "missing", key: clip(key, 317) };
        }
        const value = isCelUint(result) ? result.value : result;
        if (typeof value === "bigint" || typeof value === "number") return parseCount(String(value));
        return { kind: "invalid", why: `is a ${celType(result).name}, not a number; int() converts a string` };
      },
    };
  } catch (error) {
    return { kind: "broken", why: clip(messageOf(error).replace(/^<input>:/, "at "), 200) };
  }
}

export function withExpressions(policy: ParsedPolicy): Policy {
  if (policy.kind === "broken") return policy;
  const compiled = expressionsIn(policy.spec).map(({ name, source }) => [name, compileExpression(source)] as const);
  return { ...policy, expressions: new Map(compiled) };
}
