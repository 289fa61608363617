// Which proxy kubectl would take. The rules for the environment are Go's, which differ from curl's and npm's.
import { BlockList, isIP, isIPv6 } from "node:net";

/** Without the brackets of an IPv6 address. */
export const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$/g, "");

/** Whether a host is an address within a CIDR range, or equal to a single address. */
function isWithin(host: string, range: string): boolean {
  const [, address = "", bits] = /^([^/]*)(?:\/(\d+))?$/.exec(range) ?? [];
  const [family, size] = isIPv6(address) ? (["ipv6", 128] as const) : (["ipv4", 32] as const);
  if (!isIP(address) || isIP(host) !== isIP(address) || Number(bits) > size) return false;
  const addresses = new BlockList();
  addresses.addSubnet(address, Number(bits ?? size), family);
  return addresses.check(host, family);
}

export const isLoopback = (url: URL): boolean =>
  url.hostname === "localhost" || ["127.0.0.0/8", "::1"].some((range) => isWithin(hostOf(url), range));

/** Whether one entry of NO_PROXY covers the server. */
function isExempt(server: URL, entry: string): boolean {
  if (entry === "*") return true;
  const [, bracketed, bare, port] = /^(?:\[(.+)\]|([^:]+)):(\d+)$/.exec(entry) ?? [];
  if (port && port !== (server.port || (server.protocol === "https:" ? "443" : "80"))) return false;
  const [host, pattern] = [hostOf(server), (bracketed ?? bare ?? entry).replace(/^\*\./, ".")];
  if (isIP(host)) return isWithin(host, pattern);
  return pattern.startsWith(".") ? host.endsWith(pattern) : `.${host}`.endsWith(`.${pattern}`);
}

function parse(setting: string, address: string): URL {
  const proxy = URL.parse(address);
  // The address is not quoted, since it may hold a password.
  if (!proxy?.host || !/^(https?|socks5h?):$/.test(proxy.protocol))
    throw new Error(`${setting} is not an http, https or socks5 URL`);
  return proxy;
}

export function proxyFor(server: URL, proxyUrl: string | undefined, env: NodeJS.ProcessEnv): URL | undefined {
  if (proxyUrl) return parse("the kubeconfig's proxy-url", proxyUrl);
  const variable = (name: string) => env[name] || env[name.toLowerCase()] || "";
  const setting = server.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  const address = variable(setting);
  const exemptions = variable("NO_PROXY")
    .toLowerCase()
    .split(",")
    .map((entry) => entry.trim());
  if (!address || isLoopback(server) || exemptions.some((entry) => entry && isExempt(server, entry))) return undefined;
  return parse(setting, address.includes("://") ? address : `http://${address}`);
}
