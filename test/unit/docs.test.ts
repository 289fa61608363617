import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { REASONS } from "../../src/plan/index.ts";

const filesIn = (folder, pattern) =>
  readdirSync(folder, { recursive: true })
    .filter((file) => pattern.test(file))
    .map((file) => join(folder, file));
const pages = [...readdirSync(".").filter((file) => file.endsWith(".md")), ...filesIn("docs", /\.md$/)];
const read = (path) => readFileSync(path, "utf8");
const proseOf = (page) => read(page).replace(/^```.*?^```$/gms, "");

/** As GitHub makes them. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

const linksOf = (page) =>
  [...proseOf(page).matchAll(/\]\(([^)]+)\)/g)]
    .map(([, target]) => target)
    .filter((target) => !target.startsWith("https://"))
    .map((target) => {
      const [path, anchor] = target.split("#");
      return { from: page, path: path ? join(dirname(page), path) : page, anchor };
    });

const isBroken = ({ path, anchor }) => !existsSync(path) || (anchor !== undefined && !anchorsOf(path).includes(anchor));

test("every link between the project's files leads somewhere", () => {
  const links = pages.flatMap(linksOf);
  assert.ok(links.length > 50);
  assert.deepEqual(links.filter(isBroken), []);
});

test("every page that the code, the chart or the changelog mentions exists", () => {
  const sources = ["src", "charts", "examples", "scripts", "bench", "harness", ".github"].flatMap((folder) =>
    filesIn(folder, /\.(ts|js|yaml|txt|tpl|json)$/),
  );
  const mentions = [...sources, "CHANGELOG.md"].flatMap((from) =>
    [...read(from).matchAll(/(docs\/[\w/-]+\.md)(?:#([\w-]+))?/g)].map(([, path, anchor]) => ({ from, path, anchor })),
  );
  assert.ok(mentions.length > 0);
  assert.deepEqual(mentions.filter(isBroken), []);
});

test("the README links to every page", () => {
  const linked = linksOf("README.md").map(({ path }) => path);
  assert.deepEqual(
    filesIn("docs", /\.md$/).filter((page) => !linked.includes(page)),
    [],
  );
});

test("the manual stays within 13,000 words", () => {
  const text = ["README.md", ...filesIn("docs", /\.md$/)].map(read).join(" ");
  const words = text
    .replace(/<!--.*?-->/g, "")
    .split(/\s+/)
    .filter((word) => /\w/.test(word));
  assert.ok(words.length <= 13_000, `${words.length} words`);
});

test("the reference explains each reason, the most serious first", () => {
  const [, section] = /^## Reasons$(.*?)^## /ms.exec(read("docs/reference/status.md"));
  assert.deepEqual(section.match(/(?<=^\| `)\w+/gm), REASONS);
});
