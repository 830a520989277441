import { digest, type Table } from "../../../nftables/table.ts";
import type { Filter, Guard, Rule } from "../../../protocol/node-rules.ts";
import { FAMILIES, type Family, membersOf, type PeerSets, TableBuilder } from "./builder.ts";

// A receiver cannot tell senders apart once this node has put its own address in place of theirs. That happens when it
// masquerades, also towards a port mapped on itself, and when Docker's proxy passes a connection on. So for those
// connections the node applies the receiver's ingress rules itself, while it still knows the sender.

/** The table in the node's own network namespace. */
export const GUARD_TABLE = "allocwatch_guards";

export type Guarded = Omit<Guard, "key">;

// Conntrack's view is the same for a request and its reply: the sender before SNAT, the receiver after DNAT.
const sender = ({ ip }: Family): string => `ct original ${ip} saddr`;
const receiver = ({ ip }: Family): string => `ct reply ${ip} saddr`;
const PORT = "ct reply proto-src";

/** Null if there is nothing to guard. Of two receivers at one address the first counts. */
export function guardTable(receivers: Guarded[], node: string[], peers: PeerSets): Table | null {
  if (receivers.length === 0) return null;
  const table = new TableBuilder(peers);
  /** Named by its content, so that all allocations of a job share one chain. */
  const jumpTo = ({ mode, rules }: Filter): string => {
    const name = `guard_${digest(JSON.stringify([mode, rules]))}`;
    if (!table.chains.has(name)) {
      const record = table.record("ingress", mode, sender, "ct direction original");
      const allow = table.allow(rules, { peer: sender, port: PORT });
      table.chains.set(name, { rules: [...allow, ...record, mode === "enforce" ? "drop" : "accept"] });
    }
    return `jump ${name}`;
  };

  const byAddress = new Map<string, string>();
  const byPort = new Map<string, string>();
  for (const { addresses, mapped, ingress } of receivers) {
    for (const ip of addresses) if (!byAddress.has(ip)) byAddress.set(ip, jumpTo(ingress));
    for (const { ip, hostPort, port } of mapped) {
      if (!byPort.has(`${ip} . ${hostPort}`)) byPort.set(`${ip} . ${hostPort}`, jumpTo(forPort(ingress, port)));
    }
  }
  const [addresses = null, ports = null] = [byAddress, byPort].map((map) =>
    membersOf([...map].map((pair) => pair.join(" : "))),
  );

  const rules = FAMILIES.flatMap((family) => [
    `${sender(family)} ${table.set("node", family, membersOf(node))} accept`,
    `meta l4proto { tcp, udp } ${receiver(family)} . ${PORT} vmap ${table.set("mapped", family, ports, " . inet_service : verdict")}`,
    `${receiver(family)} vmap ${table.set("receivers", family, addresses, " : verdict")}`,
  ]);
  table.chains.set("guard", { rules: ["ct state related accept", ...rules] });
  // Just after SNAT, which a connection's first packet has only then been through.
  table.chains.set("masqueraded", { hook: "postrouting priority 150", rules: ["ct status snat goto guard"] });
  table.chains.set("to_proxy", { hook: "input priority 0", rules: ["ct direction original goto guard"] });
  table.chains.set("from_proxy", { hook: "output priority 0", rules: ["ct direction reply goto guard"] });
  return table;
}

/** What a filter says of one of the receiver's ports, for a chain that sees another port's number. */
function forPort({ mode, rules }: Filter, port: number): Filter {
  const translate = (rule: Rule): Rule => {
    if (!("ports" in rule) || rule.ports === null) return rule;
    const covering = rule.ports.filter((each) => each.protocol !== "icmp" && each.from <= port && port <= each.to);
    return { ...rule, ports: covering.map(({ protocol }) => ({ protocol, from: 0, to: 65_535 })) };
  };
  return { mode, rules: rules.map(translate) };
}

/** Whom a sender meant by an address and a port, and the port on which that receiver listens. */
export function receiverAt(
  receivers: Guarded[],
  ip: string,
  port: number | null,
): { allocation: string; port: number | null } | null {
  for (const { allocation, mapped } of receivers) {
    const mapping = mapped.find((each) => each.ip === ip && each.hostPort === port);
    if (mapping) return { allocation, port: mapping.port };
  }
  const allocation = receivers.find(({ addresses }) => addresses.includes(ip))?.allocation;
  return allocation === undefined ? null : { allocation, port };
}
