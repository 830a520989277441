import { existsSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type Namespace, NftError, transact } from "../../../nftables/nft.ts";
import { changes } from "../../../nftables/table.ts";
import type { Direction } from "../../../protocol/chain.ts";
import { release } from "../kernel/hold.ts";
import { grantsIn, reservedAgainst } from "../rules/reuse.ts";
import { isConcerned } from "../rules/rules.ts";
import { type Directories, loadRules, rulesPath } from "../rules/saved-rules.ts";
import { CLOSED } from "../tables/builder.ts";
import { WORKLOAD_TABLE, workloadTable } from "../tables/workload.ts";
import { closedDirections, readNewcomer } from "./newcomer.ts";
import { type Arrival, announce, type Patience } from "./socket.ts";

// The gate runs before a task's first instruction: as a CNI plugin, or as a container starts. It does two things.
//
// 1. It closes a governed allocation by the rules that the agent last saved. That needs neither agent nor service.
// 2. It holds the task back until the agent says that its rules are in force at both ends, if the agent is there.

/** How long the gate waits for an agent without which a task cannot start. At boot it may be starting too. */
const AGENT_WITHIN_MS = 20_000;
const TRY_EVERY_MS = 100;
const RUN_AGENT = "Start `allocwatch agent --enforce` on this node; if it runs, its log says what is wrong";

export interface Start extends Pick<Arrival, "allocationId" | "addresses" | "container"> {
  /** Of the network namespace. */
  path: string;
}

/** What the saved rules say of an allocation. */
interface Orders {
  closed: Direction[];
  heldBack: string[];
  patience: Patience;
}

/** Resolves when the task may start. Throws if it must not. */
export async function gate(directories: Directories, { path, ...start }: Start): Promise<void> {
  const { own } = directories;
  await untilAgent(() => existsSync(rulesPath(own)), `no agent has saved any rules at ${rulesPath(own)}`);
  const orders = ordersFor(directories, start);
  if (orders === null) return;
  const namespace = { path, inode: statSync(path).ino };
  if (start.container?.onHost) {
    // Only the agent writes the node's own table. Until it has, the container would count as the node.
    const arrival = { ...start, inode: namespace.inode, closed: false };
    if (orders.closed.length === 0) return void (await announce(own, arrival, "short"));
    const reason = "only the agent can govern a container on the host's network, and it does not answer";
    return untilAgent(() => announce(own, arrival, "always"), reason);
  }
  const closed = await close(namespace, orders, start.addresses);
  // With no address there is nothing that other nodes could allow yet, and no link that the node could hold.
  const isWired = start.addresses.length > 0;
  const judged = await announce(own, { ...start, inode: namespace.inode, closed }, isWired ? orders.patience : "none");
  if (isWired && !judged) await release(namespace);
}

/** Lets what is not Nomad's past the node's hold, unless it has an address that still has an allocation's rights. */
export async function letStrangerPass({ own }: Directories, path: string, addresses: string[]): Promise<void> {
  try {
    const saved = loadRules(own);
    if (saved === null || saved.rules.governed.length === 0) return;
    const reserved = reservedAgainst("", grantsIn(saved.rules, saved.unconfirmed));
    if (!addresses.some((ip) => reserved.includes(ip))) await release({ path, inode: statSync(path).ino });
  } catch {
    // It starts all the same, and the agent releases it.
  }
}

async function untilAgent(isDone: () => boolean | Promise<boolean>, reason: string): Promise<void> {
  for (const giveUpAt = performance.now() + AGENT_WITHIN_MS; !(await isDone()); await sleep(TRY_EVERY_MS)) {
    if (performance.now() >= giveUpAt) throw new Error(`${reason}. ${RUN_AGENT}`);
  }
}

/** Null if no policy is enforced. */
function ordersFor({ own, nomadState }: Directories, { allocationId, addresses }: Omit<Start, "path">): Orders | null {
  try {
    const saved = loadRules(own);
    if (saved === null) throw new Error("the rules have just been removed");
    const { rules, unconfirmed } = saved;
    const heldBack = reservedAgainst(allocationId, grantsIn(rules, unconfirmed));
    if (rules.governed.length + heldBack.length === 0) return null;
    const closed = closedDirections(readNewcomer(nomadState, allocationId), rules.governed);
    const listed = rules.allocations.find(({ id }) => id === allocationId);
    const mustWait = closed.length > 0 || isConcerned(listed) || addresses.some((ip) => heldBack.includes(ip));
    // A node learns who is a peer only as the service lists its allocations, which is usually before they get here.
    return { closed, heldBack, patience: mustWait ? "full" : listed === undefined ? "short" : "none" };
  } catch {
    // The disk is full, or the file is damaged. The agent still has the rules, and opens what they do not govern.
    return { closed: ["ingress", "egress"], heldBack: [], patience: "full" };
  }
}

/** Gives whether it has written a table. */
async function close(namespace: Namespace, { closed, heldBack }: Orders, addresses: string[]): Promise<boolean> {
  const table = workloadTable({
    ingress: closed.includes("ingress") ? CLOSED : null,
    egress: closed.includes("egress") ? CLOSED : null,
    heldBack,
    keptFrom: { addresses: [], ports: [] },
    // The node is not admitted either, until the agent has set up the guard that tells it from its allocations.
    node: [],
    ownSourcesOnly: addresses.some((ip) => ip.includes(":")),
  });
  if (table === null) return false;
  const { commands } = changes(WORKLOAD_TABLE, null, table);
  try {
    await transact([`create table inet ${WORKLOAD_TABLE}`, ...commands], namespace);
    return true;
  } catch (error) {
    // The agent came first, and knows at least as much.
    if (error instanceof NftError && error.message.includes("File exists")) return false;
    throw error;
  }
}
