import { expect, test } from "vitest";
import { WantedMembers } from "../../src/sinks/nft/members.ts";
import { covering, parseSet, wantedSets } from "../../src/sinks/nft/sets.ts";
import { address, NODE, record } from "../model/samples.ts";

const other = { ...NODE, id: "n2", name: "worker-2" };
const bridged = (id, ip, node) => record(id, { node, addresses: [address(ip, { scope: "node" })] });
function outcome(selector, records, node, shared) {
  const { sets, omissions } = wantedSets([parseSet(`s=${selector}`)], records, { node, shared });
  return { ips: sets.map(({ ips }) => [...ips]), omitted: omissions.map(({ record }) => record.id) };
}

test("a set holds only what is proven and means something on this node, and the rest is reported", () => {
  const records = [
    record("dual", { addresses: [address("10.0.0.1"), address("fd00::1")] }),
    record("disputed", { addresses: [address("10.0.0.2", { conflict: true })] }),
    record("host", { addressStatus: "host" }),
    record("blind", { addressStatus: "unobserved" }),
    record("foreign", { namespace: "other", addresses: [address("10.0.0.3")] }),
    bridged("here", "172.26.64.2", NODE),
    bridged("there", "172.26.64.3", other),
  ];
  for (const node of [NODE.id, NODE.name]) {
    expect(outcome("namespace=default", records, node)).toEqual({
      ips: [["10.0.0.1", "172.26.64.2"], ["fd00::1"]],
      omitted: ["disputed", "host", "blind", "there"],
    });
  }
  expect(outcome("namespace=default", records, undefined).ips[0]).toEqual(["10.0.0.1"]);
  expect(outcome("namespace=*&ip=10.0.0.0/8", records, NODE.id).ips).toEqual([["10.0.0.1", "10.0.0.3"], []]);
});

test("with --shared, a node's address stands for what is behind it, except on that node's own bridge", () => {
  const far = { ...other, address: "192.0.2.20" };
  const records = [
    bridged("here", "172.26.64.2", NODE),
    bridged("there", "172.26.64.3", far),
    record("docker", { node: { ...far, address: "192.0.2.30" }, addressStatus: "unobserved", unobservedScope: "node" }),
    record("blind", { node: far, addressStatus: "unobserved" }),
    record("dev", { node: { ...far, address: "127.0.0.1" }, addressStatus: "host" }),
  ];
  expect(outcome("namespace=default", records, NODE.id, true)).toEqual({
    ips: [["172.26.64.2", "192.0.2.20", "192.0.2.30"], []],
    omitted: ["blind", "dev"],
  });
  expect(outcome("namespace=default", records, undefined, true).ips[0]).toEqual([
    NODE.address,
    "192.0.2.20",
    "192.0.2.30",
  ]);
});

test("a name that two nodes share admits neither's bridge addresses", () => {
  const records = [bridged("a", "172.26.64.2", NODE), bridged("b", "172.26.64.3", { ...other, name: NODE.name })];
  expect(outcome("namespace=default", records, NODE.name)).toEqual({ ips: [[], []], omitted: ["a", "b"] });
});

test("a change touches only its own addresses, and one that passes from one record to another stays", () => {
  const members = new WantedMembers([parseSet("s=namespace=default")], {});
  const records = new Map();
  const change = (holders) => {
    for (const [id, ip] of Object.entries(holders)) {
      if (ip === null) records.delete(id);
      else records.set(id, record(id, { addresses: [address(ip)] }));
    }
    members.update(records, Object.keys(holders));
    return members.sets[0];
  };
  expect(change({ a: "10.0.0.1", b: "10.0.0.2" })).toMatchObject({ added: ["10.0.0.1", "10.0.0.2"], removed: [] });
  expect(change({ a: null, c: "10.0.0.1" })).toMatchObject({ added: [], removed: [] });
  expect(change({ b: "10.0.0.3" })).toMatchObject({ added: ["10.0.0.3"], removed: ["10.0.0.2"] });
});

test("the one selector for all sets is narrowed only by the keys that every set has", () => {
  const specs = ["a=namespace=x&job=web&tag=t", "b=namespace=x&namespace=y&job=db"].map(parseSet);
  expect(covering(specs)).toEqual({ namespace: ["x", "y"], job: ["web", "db"] });
  const narrow = ["a=namespace=x&meta.role=web&service=web&ready=true", "b=namespace=x&meta.role=db&ready=true"];
  expect(covering(narrow.map(parseSet))).toEqual({ namespace: ["x"], "meta.role": ["web", "db"] });
  const many = Array.from({ length: 101 }, (_, n) => parseSet(`s${n}=namespace=x&job=j${n}`));
  expect(covering(many)).toEqual({ namespace: ["x"] });
});

test.each([
  ["web", "NAME=SELECTOR"],
  ["job=web", "NAME=SELECTOR"],
  ["web=job=web", "must name a namespace"],
  ["web=namespace=default&jbo=web", '"jbo" is not one of'],
  ["web=namespace=default&job=", "job is empty"],
  ["web=namespace=default&job", "job is empty"],
  ["a; flush ruleset=namespace=default", "a name is a letter"],
])("--set %j is refused", (text, message) => {
  expect(() => parseSet(text)).toThrow(message);
});
