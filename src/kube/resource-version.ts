const DIGITS = /^\d+$/;

/**
 * Resource versions are whole numbers with no leading zero, of any length, so a JavaScript number cannot hold them.
 * Should one ever be anything else, this is false, and the later arrival counts as the newer.
 */
export const isAtMost = (a: string, b: string): boolean =>
  DIGITS.test(a) && DIGITS.test(b) && (a.length === b.length ? a <= b : a.length < b.length);
