// Names cannot be tried against kubectl without a resolver, so these follow Go's net/http/httpproxy. Nothing is dialled.
import assert from "node:assert/strict";
import { test } from "node:test";
import { proxyFor } from "../../src/kube/config/proxy.ts";

for (const [host, NO_PROXY, isDirect] of [
  ["api.corp.test", "", false],
  ["api.corp.test", "other.test, *", true],
  ["api.corp.test", "corp.test", true],
  ["api.corp.test", "API.Corp.Test", true],
  ["api.corp.test", "orp.test", false],
  ["api.corp.test", ".corp.test", true],
  ["api.corp.test", "*.corp.test", true],
  ["corp.test", ".corp.test,*.corp.test", false],
  ["api.corp.test", "corp.test:443", true],
  ["api.corp.test:6443", "corp.test:443", false],
  ["api.corp.test", "0.0.0.0/0", false],
  ["api.corp.test", "other.test corp.test", false],
  ["192.0.2.9", "192.0.2.1/24", true],
  ["192.0.2.9", "192.0.2.0/29,192.0.2.90,192.0.2.*,192.0.2.0/,192.0.2.0/33", false],
  ["192.0.2.9", "::/0", false],
  ["[2001:db8::1]", "2001:db8::/32", true],
  ["[2001:db8::1]", "2001:DB8:0::1", true],
  ["[2001:db8::1]:6443", "[2001:db8::1]:6443", true],
  ["[2001:db8::1]", "2001:db8:1::/48,0.0.0.0/0,[2001:db8::1]:6443", false],
  ["localhost", "", true],
  ["127.1.2.3", "", true],
  ["[::1]", "", true],
]) {
  test(`with NO_PROXY="${NO_PROXY}", ${host} is reached ${isDirect ? "directly" : "through the proxy"}`, () => {
    const proxy = proxyFor(new URL(`https://${host}`), undefined, { HTTPS_PROXY: "proxy.test:3128", NO_PROXY });
    assert.equal(proxy?.href, isDirect ? undefined : "http://proxy.test:3128/");
  });
}
