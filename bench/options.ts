import { parseArgs } from "node:util";

/** The command line's flags. Each has the type of its default, and a number must be whole. */
export function readOptions(defaults, args = process.argv.slice(2)) {
  const types = Object.entries(defaults).map(([name, value]) => [
    name,
    { type: typeof value === "boolean" ? "boolean" : "string" },
  ]);
  const given = Object.entries(parseArgs({ args, options: Object.fromEntries(types) }).values).map(([name, value]) => {
    if (typeof defaults[name] !== "number") return [name, value];
    if (!/^\d+$/.test(value)) throw new Error(`--${name} is "${value}"; it must be a whole number`);
    return [name, Number(value)];
  });
  return { ...defaults, ...Object.fromEntries(given) };
}
