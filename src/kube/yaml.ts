// YAML and JSON as kubectl reads them, for manifests and kubeconfigs alike.
// js-yaml reads the data because it copes with a dump of a whole cluster; `yaml`, which keeps positions, only finds errors.
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import yaml from "js-yaml";
import { messageOf } from "../model/text.ts";

export interface Source {
  readonly name: string;
  readonly text: string;
}

/** UTF-8, or UTF-16 where a BOM says so, as PowerShell's `>` writes it. */
export const decode = (bytes: Buffer): string =>
  legacyHookDecode(bytes)
    // Files that were joined with `cat` have a BOM at the start of each.
    .replace(/^\ufeff+/gm, "")
    .replace(/\r\n?/g, "\n");

const scalar = (tag: string, form: RegExp, construct: (text: string) => unknown) =>
  new yaml.Type(`tag:yaml.org,2002:${tag}`, { kind: "scalar", resolve: (text) => form.test(text ?? ""), construct });

function integer(text: string): number {
  const digits = text.replace(/^[+-]|_/g, "").replace(/^0(?=[0-7]+$)/, "0o");
  return text.startsWith("-") ? -Number(digits) : Number(digits);
}

/** Scalars as kubectl reads them, which is YAML 1.1: `yes` is true, `010` is 8, and a date stays text. */
const KUBECTL_SCHEMA = yaml.FAILSAFE_SCHEMA.extend({
  implicit: [
    scalar("null", /^(|~|null|Null|NULL)$/, () => null),
    scalar("bool", /^([yYnN]|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo]n|ON|[Oo]ff|OFF)$/, (text) =>
      /^(y|t|on)/i.test(text),
    ),
    scalar("int", /^[+-]?(0x[\da-fA-F_]+|0o[0-7_]+|0b[01_]+|\d[\d_]*)$/, integer),
    scalar("float", /^[+-]?(\.\d+|\d[\d_]*(\.\d*)?)([eE][+-]?\d{1,2})?$/, (text) => Number(text.replaceAll("_", ""))),
    scalar("merge", /^<<$/, String),
  ],
});

/** JSON values one after another, as `jq` prints them, become YAML documents on the same lines. */
export const asDocuments = (text: string): string =>
  /^\s*\{/.test(text) ? text.replace(/\}(\s*\n)\{/g, "}$1--- {") : text;

/** How many values there would be with every alias written out, counted without doing so. */
function expandedSize(value: unknown, sizes: Map<object, number>): number {
  if (typeof value !== "object" || value === null) return 1;
  const known = sizes.get(value);
  if (known !== undefined) return known;
  // An alias inside its own anchor meets this.
  sizes.set(value, Infinity);
  const size = Object.values(value).reduce<number>((sum, child) => sum + expandedSize(child, sizes), 1);
  sizes.set(value, size);
  return size;
}

/** What reads a document later recurses into it. This is js-yaml's own limit, which JSON and aliases get around. */
const MAX_DEPTH = 100;

function isDeeperThan(levels: number, value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((child) => isDeeperThan(levels - 1, child));
}

function parseJson(text: string): unknown[] | undefined {
  try {
    return /^\s*[{[]/.test(text) ? [JSON.parse(text)] : undefined;
  } catch {
    return undefined;
  }
}

function parseYaml(text: string, repeatedKeys: boolean): unknown[] {
  const documents = yaml.loadAll(asDocuments(text), undefined, { schema: KUBECTL_SCHEMA, json: repeatedKeys });
  const mayHaveAliases = /&\S/.test(text);
  if (mayHaveAliases && expandedSize(documents, new Map()) > 100_000 + text.length)
    throw new Error("its aliases expand without bound, or to far more than the file itself");
  return documents;
}

/** The documents of a YAML or JSON text, empty ones included. With `repeatedKeys`, the last of them wins. */
export function parseDocuments({ name, text }: Source, { repeatedKeys = false } = {}): unknown[] {
  try {
    const documents = parseJson(text) ?? parseYaml(text, repeatedKeys);
    if (documents.some((document) => isDeeperThan(MAX_DEPTH, document))) throw new RangeError();
    return documents;
  } catch (error) {
    if (error instanceof RangeError || (error instanceof yaml.YAMLException && error.reason.includes("maxDepth")))
      throw new Error(`cannot read ${name}: it is nested too deeply; the limit is ${MAX_DEPTH} levels`);
    if (!(error instanceof yaml.YAMLException)) throw new Error(`cannot read ${name}: ${messageOf(error)}`);
    const place = error.mark ? `:${error.mark.line + 1}:${error.mark.column + 1}` : "";
    // What looks like an alias or a tag may be a password that lacks its quotes.
    const reason = error.reason.replace(/^(.*?\b(?:alias|tag))\b.*/s, "$1");
    throw new Error(`${name}${place} is not valid YAML or JSON: ${reason}`);
  }
}
