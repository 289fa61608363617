/** "a, b and 3 more": keeps a message's size fixed however long the list is. */
export function someOf(items: readonly string[], limit: number, separator = ", "): string {
  const shown = items.slice(0, limit).join(separator);
  return items.length > limit ? `${shown} and ${items.length - limit} more` : shown;
}

export const clip = (text: string, length: number): string =>
  text.length > length ? `${text.slice(0, length - 3)}...` : text;

export const plural = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

export const namesOf = (items: readonly { readonly name: string }[], limit = 5): string =>
  someOf(
    items.map(({ name }) => name),
    limit,
  );
