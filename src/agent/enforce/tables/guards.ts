import { digest, type Table } from "../../../nftables/table.ts";
import { FAMILIES, type Family, type Filter, type Members, membersOf, TableBuilder } from "./builder.ts";

// A receiver cannot tell senders apart once this node has put its own address in place of theirs. That happens when it
// masquerades, also towards a port mapped on itself, and when Docker's proxy passes a connection on. So for those
// connections the node applies the receiver's ingress rules itself, while it still knows the sender.

/** The table in the node's own network namespace. */
export const GUARD_TABLE = "allocwatch_guards";

export interface Guards {
  /** By `guardChainName`. */
  chains: Map<string, Filter>;
  /** Elements `address : jump chain`. */
  addresses: Members;
  /** Elements `address . port : jump chain`. These are looked up first. */
  ports: Members;
}

// Conntrack's view is the same for a request and its reply: the sender before SNAT, the receiver after DNAT.
const sender = ({ ip }: Family): string => `ct original ${ip} saddr`;
const receiver = ({ ip }: Family): string => `ct reply ${ip} saddr`;
const PORT = "ct reply proto-src";

/** A chain is named by its rules, so that all receivers with the same ones share it. */
export function guardChainName(filter: Filter): string {
  return `guard_${digest(JSON.stringify(filter))}`;
}

export function guardTable({ chains, addresses, ports }: Guards, node: string[]): Table {
  const table = new TableBuilder();
  for (const [name, { mode, rules }] of chains) {
    const record = table.record("ingress", mode, sender, "ct direction original");
    const allow = table.allow(rules, { peer: sender, port: PORT });
    table.chains.set(name, { rules: [...allow, ...record, mode === "enforce" ? "drop" : "accept"] });
  }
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
