// The patterns are written once for both JavaScript and the CRD's CEL rules, so they use no backslash.
const DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const DOMAIN = `${DNS_LABEL}([.]${DNS_LABEL})*`;
const WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";

export const DOMAIN_PATTERN = `^${DOMAIN}$`;
export const QUALIFIED_PATTERN = `^(${DOMAIN}/)?${WORD}$`;
export const LABEL_VALUE_PATTERN = `^(${WORD})?$`;
export const EXTENDED_PATTERN = `^${DOMAIN}/${WORD}$`;
export const NAMESPACED_PATTERN = `^${DNS_LABEL}/${DOMAIN}$`;
export const WILDCARD_PATTERN = `^(${DOMAIN}/([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?)?[*]$`;

/** A quota names the resource `requests.NAME`, and that domain must fit in 253 characters too. */
export const MAX_RESOURCE_DOMAIN = 253 - "requests.".length;

const EXTENDED = new RegExp(EXTENDED_PATTERN);
const WILDCARD = new RegExp(WILDCARD_PATTERN);

const hasForeignDomain = (name: string): boolean =>
  !name.includes("kubernetes.io/") && !name.startsWith("requests.") && name.indexOf("/") <= MAX_RESOURCE_DOMAIN;

export const isExtendedName = (name: string): boolean => hasForeignDomain(name) && EXTENDED.test(name);

export const isNativeName = (name: string): boolean => !name.includes("/") || name.includes("kubernetes.io/");

export const isValidPattern = (name: string): boolean => hasForeignDomain(name) && WILDCARD.test(name);

/** The annotation with the stand-in's report, and the resource that it lists while a node's counts may be its own. */
export const STAND_IN = "restock.dev/stand-in";

export const domainOf = (name: string): string => name.slice(0, name.indexOf("/") + 1);

/** The widest pattern. */
export const EVERY_PLUGIN = "*";

export const isPattern = (declared: string): boolean => declared.endsWith("*");

export const matchesPattern = (pattern: string, name: string): boolean =>
  name.startsWith(pattern.slice(0, -1)) && isExtendedName(name) && name !== STAND_IN;

/** Whether a declared name, exact or a pattern, stands for this one. */
export const covers = (declared: string, name: string): boolean =>
  isPattern(declared) ? matchesPattern(declared, name) : declared === name;

/** cluster-autoscaler takes a taint with this prefix for a startup taint without being told. */
export const AUTOSCALER_PREFIX = "startup-taint.cluster-autoscaler.kubernetes.io/";
export const DEFAULT_TAINT_KEY = "restock.dev/not-ready";
export const GATE_KEY_PREFIXES = ["restock.dev/", AUTOSCALER_PREFIX] as const;

export const isGateKey = (key: string): boolean => GATE_KEY_PREFIXES.some((prefix) => key.startsWith(prefix));
