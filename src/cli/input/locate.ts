import { isAlias, isMap, isNode, isScalar, isSeq, LineCounter, parseAllDocuments } from "yaml";
import { asDocuments, type Source } from "../../kube/yaml.ts";

export type Path = readonly PropertyKey[];

/** Beyond this, finding a line would take minutes. The field's path still says where. */
const MAX_LOCATED_LENGTH = 8 * 2 ** 20;

const trees = new WeakMap<Source, { documents: ReturnType<typeof parseAllDocuments>; lines: LineCounter }>();

/** `file:line:column` of the value at a path, or of as much of the path as is there. */
export function locate(source: Source, documentIndex: number, path: Path): string {
  if (source.text.length > MAX_LOCATED_LENGTH) return source.name;
  let tree = trees.get(source);
  if (!tree) {
    const lines = new LineCounter();
    tree = { documents: parseAllDocuments(asDocuments(source.text), { lineCounter: lines }), lines };
    trees.set(source, tree);
  }
  const document = tree.documents[documentIndex];
  if (!document) return source.name;

  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step) : undefined;
    node = isSeq(node) ? node.items[Number(step)] : pair?.value;
    // A block begins on the line after its key, which is where people look.
    const marked = pair && !isScalar(node) ? pair.key : node;
    if (!isNode(marked)) break;
    offset = marked.range?.[0] ?? offset;
  }
  const { line, col } = tree.lines.linePos(offset);
  return `${source.name}:${line}:${col}`;
}
