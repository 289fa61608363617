/** Events and Leases insist on six fractional digits. */
export const microTime = (at: number): string => new Date(at).toISOString().replace("Z", "000Z");
