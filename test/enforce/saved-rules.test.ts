import { appendFileSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { Rules } from "../../src/agent/enforce/rules/rules.ts";
import { loadRules, RulesFile, rulesPath } from "../../src/agent/enforce/rules/saved-rules.ts";
import { withChanges } from "../../src/agent/enforce/rules/set-changes.ts";
import { NOTHING_UNCONFIRMED } from "../../src/agent/enforce/rules/unconfirmed.ts";
import { temporaryDirectory } from "../feed/rig.ts";

const PEERS = Array.from({ length: 1_000 }, (_, n) => `10.0.${n >> 8}.${n & 255}`);

const contentOf = ({ rules, unconfirmed }) => ({
  index: rules.index,
  sets: Object.fromEntries([...rules.sets].map(([key, { version, texts }]) => [key, [version, ...texts.toSorted()]])),
  unconfirmed,
});

/** An agent that has saved a thousand peers. */
function saving(directory = temporaryDirectory()) {
  const file = new RulesFile(directory);
  const agent = {
    path: rulesPath(directory),
    held: { rules: new Rules(0, new Map()) },
    load: () => contentOf(loadRules(directory)),
    update(changes, unconfirmed = NOTHING_UNCONFIRMED) {
      const { index, sets } = agent.held.rules;
      agent.held = { rules: new Rules(index + 1, withChanges(sets, changes)), unconfirmed };
      file.save(agent.held);
    },
    add: (ip) => agent.update([{ set: "sources:all", add: [ip], version: ip }]),
  };
  agent.update([{ set: "sources:all", whole: true, add: PEERS, version: "first" }]);
  return agent;
}

test("the rules come back as they were last saved, after any updates", () => {
  const directory = temporaryDirectory();
  const step = fc.record({
    set: fc.constantFrom("policy:a", "policy:b"),
    texts: fc.option(fc.array(fc.constantFrom("x", "y", "é\n"), { maxLength: 5 }), { freq: 4 }),
    waits: fc.boolean(),
  });
  const afterEach = (steps) => {
    const agent = saving(directory);
    for (const [n, { set, texts, waits }] of steps.entries()) {
      const bars = waits ? [{ allocation: "a", direction: "egress", nodes: [], since: n, answered: false }] : [];
      agent.update([{ set, whole: true, add: texts ?? [], version: texts && `v${n}` }], {
        ...NOTHING_UNCONFIRMED,
        bars,
      });
      expect(agent.load()).toEqual(contentOf(agent.held));
    }
  };
  fc.assert(fc.property(fc.array(step, { minLength: 10, maxLength: 30 }), afterEach), { seed: 1, numRuns: 20 });
});

test("a start adds one short line, and the file never grows by more than a quarter", () => {
  const agent = saving();
  const first = readFileSync(agent.path, "utf8");
  agent.add("10.1.0.1");
  const second = readFileSync(agent.path, "utf8");
  expect([second.startsWith(first), second.length - first.length < 200]).toEqual([true, true]);
  for (const ip of PEERS.slice(0, 60)) {
    agent.update([{ set: "sources:all", remove: [ip], version: ip }]);
    expect(statSync(agent.path).size).toBeLessThan(1.26 * first.length);
  }
  expect(agent.load()).toEqual(contentOf(agent.held));
});

test("a line that was cut short counts for nothing, and a damaged one is an error", () => {
  const agent = saving();
  agent.add("10.1.0.1");
  const confirmed = contentOf(agent.held);
  agent.add("10.1.0.2");
  truncateSync(agent.path, statSync(agent.path).size - 5);
  expect(agent.load()).toEqual(confirmed);
  appendFileSync(agent.path, "\n");
  expect(agent.load).toThrow(SyntaxError);
});

test.each([
  ["removed", (path) => rmSync(path)],
  ["emptied", (path) => writeFileSync(path, "")],
  ["cut short", (path) => truncateSync(path, statSync(path).size - 1)],
])("a file that has been %s is written anew", (_, damage) => {
  const agent = saving();
  damage(agent.path);
  agent.add("10.1.0.1");
  expect(agent.load()).toEqual(contentOf(agent.held));
});

test("of an older release's file, the selectors and the policies come back", () => {
  const directory = temporaryDirectory();
  const selectors = [{ namespace: "shop", ingress: true, egress: false }];
  writeFileSync(rulesPath(directory), JSON.stringify({ selectors, policies: ["{}"], sets: {} }));
  const { rules } = loadRules(directory);
  expect([rules.index, rules.governed, rules.policies]).toEqual([null, selectors, ["{}"]]);
});
