import { isIPv6 } from "node:net";
import type { Node } from "../lab/node.ts";
import { program } from "../lab/programs.ts";
import { until } from "../lab/until.ts";
import type { Connection, Verdict } from "./evaluator.ts";
import type { Member } from "./parties.ts";
import { probeAll } from "./probers.ts";

// The ways in which the parties reach each other.

/** How long a probe that should pass may take. Only a wrong verdict uses it up. */
export const PATIENCE_MS = 15_000;

export type Path = Connection & { from: Member; to: Member };
type Route = Omit<Path, "source">;

export const send = (paths: Route[], verdicts: Verdict[], patienceMs: number) =>
  probeAll(
    paths.map(({ from, to, protocol, dialed }, n) => {
      return { from: from.prober, to: to.prober, protocol, ...dialed, awaited: verdicts[n] === "pass" };
    }),
    patienceMs,
  );

/** With no policy yet, shows that every path carries packets, and learns which address each receiver sees. */
export async function survey(members: Member[]): Promise<Path[]> {
  const routes = members.flatMap((from) => members.flatMap((to) => routesBetween(from, to)));
  const outcomes = await sendAllOpen(routes);
  return routes.map((route, n) => {
    // A ping's answer does not say. It is seen as the next probe is, which goes to the same address.
    const { seen, own } = route.protocol === "icmp" ? outcomes[n + 1] : outcomes[n];
    // Nor does a datagram's socket, which follows a connection to the same address.
    return { ...route, source: { seen, own: own ?? outcomes[n - 1].own } };
  });
}

/** Makes a node put its own address on all that it forwards to its allocations, as a Tailscale subnet router does. */
export async function masqueradeForwarded(node: Node, paths: Path[]) {
  const rule = "type nat hook postrouting priority 90; iifname eth0 ct status dnat masquerade;";
  await node.machine.run([await program("nft"), `table ip router { chain out { ${rule} }; }`]);
  const inbound = paths.filter(({ from, to }) => to.node === node.name && to.reach === "node" && from.node !== to.node);
  const outcomes = await sendAllOpen(inbound);
  if (outcomes.some(({ seen }) => !seen.startsWith("172."))) throw new Error(`${node.name} does not masquerade`);
}

function sendAllOpen(routes: Route[]) {
  return until(async () => {
    const all = await send(routes, Array(routes.length).fill("pass"), PATIENCE_MS);
    const closed = routes.filter((_, n) => all[n].result !== "pass");
    const names = closed.map(({ from, to, dialed }) => `${from.name} cannot reach ${to.name} at ${dialed.ip}`);
    if (closed.length > 0) throw new Error([...new Set(names)].join("\n"));
    return all;
  }, "every path to be open");
}

/** Every connection that the networks can carry while there is no policy. */
function routesBetween(from: Member, to: Member): Route[] {
  const at = (ip: string, port: number, hostPort = port) =>
    (["tcp", "udp"] as const).map((protocol) => ({ from, to, protocol, port, dialed: { ip, port: hostPort } }));
  // It is the node that answers a ping, and not a task on its network.
  const ping = (ip: string) =>
    to.reach === "machine" && to.workload ? [] : [{ from, to, protocol: "icmp" as const, dialed: { ip } }];
  if (from === to) return [...ping("127.0.0.53"), ...at("127.0.0.53", to.listens[0])];

  const sameNode = from.node === to.node;
  // A macvlan and the machine that it is on cannot hear each other.
  if (sameNode && (from.reach === "lan") !== (to.reach === "lan")) return [];
  const usable = ({ ips, innerIps }: Pick<Member, "ips" | "innerIps">) => [
    ...ips.filter((ip) => !isIPv6(ip) || from.ips.some(isIPv6)),
    ...innerIps.filter((ip) => sameNode && (!ip.startsWith("127.") || from.reach === "machine")),
  ];
  const direct = to.reach === "node" && !sameNode ? [] : usable(to);
  return [
    // One port is enough at all but the first address. A task on a node's network has few.
    ...direct.flatMap((ip, n) => {
      const ports = n > 0 && !to.workload ? to.listens.slice(0, 1) : to.listens;
      return [...ping(ip), ...ports.flatMap((port) => at(ip, port))];
    }),
    ...to.mapped.flatMap((each, n) =>
      usable(each)
        .slice(0, n === 0 ? undefined : 1)
        .flatMap((ip) => at(ip, each.port, each.hostPort)),
    ),
  ];
}
