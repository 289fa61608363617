// Parsing the API server's answers. It writes the fields of its own kinds in a fixed order, which two shortcuts for lists
// rest on. In any other order they find nothing, and cost only time.

export function parseJson<T>(bytes: Buffer): T {
  try {
    return JSON.parse(bytes.toString());
  } catch {
    // Not the parser's message, which quotes the text: a pod's may hold secrets.
    throw new Error("the API server's answer is not whole JSON");
  }
}

const LIST_HEAD = /^\{"kind":"\w+","apiVersion":"[\w./]+","metadata":\{"resourceVersion":"\d+","continue":"([\w=-]+)"/;

/** The token for the next page of a list. */
export const peekContinue = (bytes: Buffer): string | undefined =>
  LIST_HEAD.exec(bytes.toString("latin1", 0, 2048))?.[1];

const MANAGED_FIELDS = Buffer.from(',"managedFields":[');
const END_OF_METADATA = ']},"spec":';

/**
 * Cuts out `managedFields`, which is half of a Pod, wherever it ends the metadata and holds no other bracket. Both marks
 * have a bare quote before a letter, so no string can contain them.
 */
export function withoutManagedFields(bytes: Buffer): Buffer {
  const kept: Buffer[] = [];
  let from = 0;
  for (let start = bytes.indexOf(MANAGED_FIELDS); start >= 0; start = bytes.indexOf(MANAGED_FIELDS, start + 1)) {
    const end = bytes.indexOf("]", start);
    if (end < 0) break;
    if (start < from || bytes.toString("latin1", end, end + END_OF_METADATA.length) !== END_OF_METADATA) continue;
    kept.push(bytes.subarray(from, start));
    from = end + 1;
  }
  return Buffer.concat([...kept, bytes.subarray(from)]);
}
