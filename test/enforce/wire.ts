import { statSync } from "node:fs";
import { KeptTable } from "../../src/agent/enforce/kernel/kept-table.ts";
import { membersOf } from "../../src/agent/enforce/tables/builder.ts";
import { WORKLOAD_TABLE, workloadTable } from "../../src/agent/enforce/tables/workload.ts";
import { PACKETS } from "../lab/enforcing.ts";

/** Enough to make a table large. */
export const MANY_PEERS = Array.from({ length: 5_001 }, (_, n) => `203.0.${n >> 8}.${n & 255}`);

/** A machine that stands in for an allocation's namespace, whose table the test writes as the agent would. */
export async function bareNamespace(lab, v6) {
  const machine = await lab.machine();
  await machine.run(["ip", "address", "add", `${v6}/64`, "dev", "eth0", "nodad"]);
  const path = `/proc/${machine.enter[1].replace("--target=", "")}/ns/net`;
  const namespace = { path, inode: statSync(path).ino };
  const table = new KeptTable(WORKLOAD_TABLE, namespace);
  const start = (...args) => machine.start([...PACKETS, ...args.map(String)]);
  const listener = await start("listen", 80, 81, 90);
  await listener.until(() => listener.stdout.includes("listening"));
  return {
    machine,
    namespace,
    table,
    listener,
    start,
    v4: machine.address,
    v6,
    write(rules, sets = {}, currentAt = performance.now()) {
      const named = (name) => ({ name, members: membersOf(sets[name]) });
      const resolved = ({ set, endpointSet, cidr, except, ...rule }) => ({
        ...rule,
        ...(set && { addresses: named(set) }),
        ...(endpointSet && { endpoints: named(endpointSet) }),
        ...(cidr && { range: { cidr, except } }),
      });
      /** As a team's policy: these rules allow, and the rest is denied. */
      const filter = (given) =>
        given && {
          rules: [...given.rules.map(resolved), { action: "deny" }].map((rule) => ({
            tier: "team",
            mode: given.mode,
            action: "allow",
            ...rule,
          })),
        };
      const open = { heldBack: [], keptFrom: { addresses: [], ports: [] }, node: [] };
      const whole = { ...open, ...rules, ingress: filter(rules.ingress ?? null), egress: filter(rules.egress ?? null) };
      return table.write(workloadTable(whole), currentAt);
    },
    probe: async (targets) => JSON.parse(await machine.run([...PACKETS, "probe", "500", JSON.stringify(targets)])),
  };
}

/** Resolves once more has come on a connection, of which `received` gives what has so far. */
export function flows(process, received) {
  const before = received().length;
  return process.until(() => received().length > before + 5, "the connection to carry data");
}

/** Resolves once `stalled` has carried nothing during a time in which `control` has carried plenty. */
export function stalls(process, control, ...stalled) {
  return process.until(async () => {
    const before = stalled.map((received) => received());
    await flows(process, control);
    return stalled.every((received, i) => received() === before[i]);
  }, "the connection to stall");
}

export const count = (process, letter) => () => process.stdout.replace(new RegExp(`[^${letter}]`, "g"), "");
