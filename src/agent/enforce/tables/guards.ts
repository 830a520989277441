import { digest, type Table } from "../../../nftables/table.ts";
import { FAMILIES, type Family, type Filter, HAS_PORTS, type Members, membersOf, TableBuilder } from "./builder.ts";
import { addHostTasks, type HostNetworkRules } from "./host-tasks.ts";
import { judgeConnection, RECEIVER, SENDER_ADDRESS } from "./node-chains.ts";

// A receiver cannot tell senders apart once this node has put its own address in place of theirs. That happens when it
// masquerades, also towards a port mapped on itself, and when Docker's proxy passes a connection on. Nor can it tell the
// node's own processes from the tasks on its network. So for those connections the node applies the receiver's ingress
// rules itself, while it still knows the sender.

/** The table in the node's own network namespace. */
export const GUARD_TABLE = "allocwatch_guards";

export interface Guard extends Filter {
  /** Its receivers are on other nodes. They see a sender as the node leaves it, so a range is held against that. */
  remote: boolean;
  /** The one receiver that it is for, whose own addresses pass before any rule has a say. */
  receiver?: { id: string; addresses: string[] };
}

/**
 * A receiver here admits another node because that node guards it. The guard knows some ways to the receiver. By any
 * other, the node's senders are judged as strangers.
 */
export interface Ways {
  otherNodes: Members;
  /** Elements `address`, and `address . port`. */
  knownAddresses: Members;
  knownPorts: Members;
  /** Elements `node's address . address`, and `node's address . port`: what that node has not confirmed yet. */
  unconfirmedAddresses: Members;
  unconfirmedPorts: Members;
  /** Elements `receiver's address : jump chain`. */
  strangers: Members;
}

export interface Guards {
  /** By `guardChainName`. */
  chains: Map<string, Guard>;
  /** Elements `address : jump chain`. */
  addresses: Members;
  /** Elements `address . port : jump chain`. These are looked up first. */
  ports: Members;
  ways: Ways | null;
  hostNetwork: HostNetworkRules | null;
}

/** A chain is named by its rules, so that all receivers with the same ones share it. A set counts by its name alone. */
export function guardChainName(guard: Guard): string {
  return `guard_${digest(JSON.stringify(guard))}`;
}

export function guardTable({ chains, addresses, ports, ways, hostNetwork }: Guards): Table {
  const table = new TableBuilder();
  for (const [name, guard] of chains) addGuard(table, name, guard);
  const rules = FAMILIES.flatMap((family) => [
    `${HAS_PORTS} ${RECEIVER.address(family)} . ${RECEIVER.port} vmap ${table.set("mapped", family, ports, " . inet_service : verdict")}`,
    `${RECEIVER.address(family)} vmap ${table.set("receivers", family, addresses, " : verdict")}`,
  ]);
  if (chains.size > 0) {
    table.chains.set("guard", { rules: ["ct state related accept", ...rules] });
    // Just after SNAT, which a connection's first packet has only then been through.
    table.chains.set("masqueraded", { hook: "postrouting priority 150", rules: ["ct status snat goto guard"] });
    table.chains.set("to_node", { hook: "input priority 10", rules: ["goto guard"] });
    table.chains.set("from_node", { hook: "output priority 160", rules: ["goto guard"] });
  }
  const byWay = (name: string, hook: string, strangers: string[]): void => {
    if (ways === null) return;
    table.chains.set(`${name}_strangers`, { rules: strangers });
    table.chains.set(`${name}_ways`, { rules: FAMILIES.flatMap((each) => wayRules(table, ways, each, name)) });
    const fromNodes = (family: Family): string =>
      `ct direction original ${SENDER_ADDRESS(family)} ${table.set("other_nodes", family, ways.otherNodes)} goto ${name}_ways`;
    table.chains.set(name, { hook, rules: FAMILIES.map(fromNodes) });
  };
  const receivers = (family: Family): string =>
    `${RECEIVER.address(family)} vmap ${table.set("strangers", family, ways?.strangers ?? null, " : verdict")}`;
  if (ways !== null) byWay("forwarded", "forward priority 10", FAMILIES.map(receivers));
  if (hostNetwork !== null) byWay("served", "input priority 20", addHostTasks(table, hostNetwork).strangers);
  return table;
}

/** A node's receivers are mostly of a few classes, so each has only a short chain that leads to a shared one. */
function addGuard(table: TableBuilder, name: string, { receiver, ...guard }: Guard): void {
  const role = guard.remote ? "remote" : "ingress";
  if (receiver === undefined) return void judgeConnection(table, name, guard, role);
  const shared = `shared_${guardChainName(guard)}`;
  if (!table.chains.has(shared)) judgeConnection(table, shared, guard, role);
  const own = membersOf(receiver.addresses);
  const itself = FAMILIES.flatMap((family) =>
    own(family.version).map((ip) => `${SENDER_ADDRESS(family)} ${ip} accept`),
  );
  table.chains.set(name, { rules: [...itself, `goto ${shared}`] });
}

function wayRules(table: TableBuilder, ways: Ways, family: Family, name: string): string[] {
  const [sender, address, port] = [SENDER_ADDRESS(family), `ct original ${family.ip} daddr`, "ct original proto-dst"];
  const set = (key: keyof Ways, rest = ""): string => table.set(key, family, ways[key], rest);
  const stranger = `goto ${name}_strangers`;
  return [
    `${sender} . ${address} ${set("unconfirmedAddresses", ` . ${family.address}`)} ${stranger}`,
    `${HAS_PORTS} ${sender} . ${port} ${set("unconfirmedPorts", " . inet_service")} ${stranger}`,
    `${address} ${set("knownAddresses")} accept`,
    `${HAS_PORTS} ${address} . ${port} ${set("knownPorts", " . inet_service")} accept`,
    `meta nfproto ipv${family.version} ${stranger}`,
  ];
}
