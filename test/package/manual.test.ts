import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { REPO } from "../lab/programs.ts";

const read = (path) => readFileSync(join(REPO, path), "utf8");
const MANUAL = readdirSync(join(REPO, "docs")).flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : []));
const PAGES = ["README.md", "test/lab/README.md", ...MANUAL];

const anchorsOf = (page) =>
  [...read(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test("every link leads to a file, and to a heading in it", () => {
  const links = [...PAGES, "CHANGELOG.md"].flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].map(([, path, anchor]) => ({
      page,
      target: path === "" ? page : join(dirname(page), path),
      anchor,
    })),
  );
  expect(links.length).toBeGreaterThan(100);
  const leads = ({ target, anchor }) =>
    existsSync(join(REPO, target)) && (!anchor || anchorsOf(target).includes(anchor));
  expect(links.filter((link) => !leads(link))).toEqual([]);
});

test("the README lists every page of the manual", () => {
  expect(MANUAL.filter((page) => !read("README.md").includes(`](${page})`))).toEqual([]);
});

test("only the changelog speaks of an earlier release", () => {
  expect(PAGES.filter((page) => /\b(release|version) 0\.\d|\b0\.[12]\.0\b/.test(read(page)))).toEqual([]);
});
