import { Option } from "commander";
import { type Output, print, printStructured } from "./terminal.ts";

/** An object that a command prints for people to read and then apply. */
export interface Document<Body extends object = object> {
  readonly comments: readonly string[];
  readonly body: Body;
}

export const formatOption = (): Option =>
  new Option("-o, --output <format>", "output format; JSON has no comments").choices(["yaml", "json"]).default("yaml");

/** YAML forbids these even in a comment. `print` escapes the line breaks that would end one. */
const NOT_YAML = /[\ufeff\ufffe\uffff]/g;

/** As YAML documents, each under its comments, or as one `List` in JSON. */
export function printDocuments(output: Output, documents: readonly Document[], flowLevel?: number): void {
  if (output === "json") {
    printStructured(output, { apiVersion: "v1", kind: "List", items: documents.map(({ body }) => body) });
    return;
  }
  for (const { comments, body } of documents) {
    print("---");
    for (const comment of comments) print(`# ${comment.replace(NOT_YAML, "\ufffd")}`.trimEnd());
    printStructured("yaml", body, flowLevel);
  }
}
