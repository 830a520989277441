import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { ALLOCWATCH } from "../lab/allocwatch.ts";
import { run } from "../lab/process.ts";
import { REPO } from "../lab/programs.ts";

const read = (path) => readFileSync(join(REPO, path), "utf8");
const filesIn = (top, ending) =>
  readdirSync(join(REPO, top), { recursive: true }).flatMap((path) => (ending.test(path) ? `${top}/${path}` : []));

/** By each command's words: its flags, those of them that take a value, and how many arguments it needs. */
const commands = {};

beforeAll(async () => {
  async function walk(...words) {
    const [own, children = ""] = (await run([...ALLOCWATCH, ...words, "--help"])).split("Commands:");
    const options = [...own.matchAll(/^ {2}(?:-\w, )?(--[\w-]+)( <)?/gm)];
    commands[words.join(" ")] = {
      flags: options.map(([, flag]) => flag).sort(),
      withValue: options.flatMap(([, flag, value]) => (value ? flag : [])),
      required: own.split("\n")[0].split("<").length - 1,
      isGroup: children !== "",
    };
    for (const [, name] of children.split("\n\n")[0].matchAll(/^ {2}(?!help)(\w+)/gm)) await walk(...words, name);
  }
  await walk();
});

test("the command line has the promised commands and flags", () => {
  // When this fails because you have added something, add it to public.json too. Never take anything out of that.
  const actual = Object.entries(commands).flatMap(([name, { flags }]) => (name === "" ? [] : [[name, flags]]));
  expect(Object.fromEntries(actual)).toEqual(JSON.parse(read("test/package/public.json")).commands);
});

/** What is wrong with the words that follow `allocwatch`; null if they could be typed. */
function mistakeIn(line) {
  const words = line.split(/ -- | [|>#&]|<</)[0].match(/(?:'[^']*'|"[^"]*"|\{\{.*?\}\}|\S)+/g);
  const path = [];
  while (commands[path.join(" ")].isGroup && /^[a-z]/.test(words[0] ?? "")) {
    path.push(words.shift().replace(/\|.*/, ""));
    if (commands[path.join(" ")] === undefined) return "there is no such command";
  }
  const { flags, withValue, required } = commands[path.join(" ")];
  const unknown = words.find((word) => word.startsWith("--") && !flags.includes(word.split("=")[0]));
  if (unknown !== undefined) return `it has no ${unknown}`;
  const given = words.filter((word, at) => !word.startsWith("--") && !withValue.includes(words[at - 1]));
  return given.length < required && !line.includes(" -- ") ? "it needs an argument" : null;
}

test.each([
  ["status", "it needs an argument"],
  ["status --addr x", "it needs an argument"],
  ["policy lst", "there is no such command"],
  ["policy list --rule", "it has no --rule"],
  ["who 10.0.0.1 --at 'a --b' | cat --c", null],
])("the check of `allocwatch %s` gives %j", (line, mistake) => expect(mistakeIn(line)).toBe(mistake));

test("every command that a doc, an alert or a message names could be typed", () => {
  const pages = ["README.md", "CHANGELOG.md", ...filesIn("docs", /\.md$/)];
  const others = [...filesIn("deploy", /\.\w+$/), ...filesIn("src", /\.(ts|html)$/)];
  const quoted = /`allocwatch ([^`]+?)\\?`/g;
  const typed = /^(?:\$ |#? +)?(?:\w+=\S+ )*(?:npx |\.\/)?allocwatch ([^`\n]+)/gm;
  const advised = /\b(?:see|run|start|it:) allocwatch ([^`"\n]+)/g;
  const mentions = [...pages, ...others].flatMap((file) => {
    const text = read(file).replace(/ \\\n */g, " ");
    const code = pages.includes(file) ? (text.match(/```(sh|console)\n.*?```/gs)?.join("\n") ?? "") : text;
    const lines = [...text.matchAll(quoted), ...code.matchAll(typed), ...code.matchAll(advised)].map(
      ([, line]) => line,
    );
    // A line such as `allocwatch gate: …` is an error's start, and `${role}` stands for a command.
    return lines.flatMap((line) => (/^(\w+:|\$\{)/.test(line) ? [] : { file, line }));
  });
  expect(mentions.length).toBeGreaterThan(100);
  expect(mentions).toContainEqual({ file: "deploy/prometheus/alerts.yml", line: "doctor" });
  expect(mentions.flatMap((each) => (mistakeIn(each.line) ? { ...each, mistake: mistakeIn(each.line) } : []))).toEqual(
    [],
  );
});
