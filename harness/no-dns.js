// Preloaded into restock, so that a made-up name reaches no resolver even if a proxy is wrongly passed over.
import dns from "node:dns";
import { syncBuiltinESMExports } from "node:module";

const { lookup } = dns;
dns.lookup = (name, ...rest) =>
  name.endsWith(".test") ? rest.at(-1)(new Error(`${name} was looked up`)) : lookup(name, ...rest);
syncBuiltinESMExports();
