import { readdirSync, readFileSync } from "node:fs";
import PQueue from "p-queue";
import { type Namespace, runIn, transact } from "../../../nftables/nft.ts";
import { removal } from "../../../nftables/table.ts";
import type { WorkloadNamespace } from "../../namespaces.ts";

// A new allocation on a bridge sends before any agent can have seen it. So the node drops the packets of every veth on a
// bridge until that port has been released, which is to put its link into a group. An address would not do to tell a
// port by: Docker gives a restarted task the same one. A group ends with its link, and outlasts a flush of the ruleset.

/** In the family `bridge`. */
export const HOLD_TABLE = "allocwatch_hold";
const RELEASED = 4656;
/** A port that no allocation claims is someone else's once nothing of Nomad's has been starting for this long. */
const UNCLAIMED_MS = 250;
/** A group's namespace is there before its link. One that has none after this long has no network. */
const WIRING_MS = 15_000;
const LINKS = "/sys/class/net";

const chain = (name: string, hook: string, link: string): string[] => [
  `add chain bridge ${HOLD_TABLE} ${name} { type filter hook ${hook} priority -300; policy accept; }`,
  `add rule bridge ${HOLD_TABLE} ${name} ${link}group 0 ${link}name "veth*" meta protocol { ip, ip6 } drop`,
];
export const HOLD_COMMANDS = [
  ...removal(HOLD_TABLE, "bridge"),
  `add table bridge ${HOLD_TABLE}`,
  ...chain("sent", "prerouting", "iif"),
  ...chain("delivered", "postrouting", "oif"),
];

interface BridgePort {
  index: number;
}

/** Lets a namespace's packets through the hold. For the gate, once it has written what that namespace needs. */
export async function release(namespace: Namespace): Promise<void> {
  const links = JSON.parse(await runIn(namespace, ["ip", "-json", "link", "show", "type", "veth"])) as {
    link_index?: number;
  }[];
  await releasePorts(heldPorts().filter(({ index }) => links.some(({ link_index }) => link_index === index)));
}

export class Hold {
  /** Null until we have written it, or removed it. */
  #installed: boolean | null = null;
  /** Someone, perhaps we, has deleted a rule of it. */
  #damaged = false;
  #asking = false;
  readonly #tableWrites = new PQueue({ concurrency: 1 });
  /** When each held port, and each namespace without a link, was first seen. */
  #seenAt = new Map<string, number>();

  /** Whether a port is held that `write` must look at again. */
  get isWaiting(): boolean {
    return [...this.#seenAt.keys()].some((key) => key.startsWith("port "));
  }

  /** The repair does not wait for a pass over a hundred tables. If it fails, the next `write` tries again and says why. */
  ruleDeleted(): void {
    this.#damaged = true;
    this.#tableWrites.add(() => this.#repair()).catch(() => {});
  }

  /**
   * `judged` have their tables. `isStarting` says whether Nomad may have a namespace that is not among `namespaces`.
   * With `wanted` false no policy is enforced anywhere, and nothing is held.
   */
  async write(
    wanted: boolean,
    { namespaces, judged }: { namespaces: WorkloadNamespace[]; judged: WorkloadNamespace[] },
    isStarting: () => Promise<boolean>,
  ): Promise<void> {
    if (!wanted) {
      this.#seenAt.clear();
      return this.#tableWrites.add(() => this.#remove());
    }
    await this.#tableWrites.add(() => this.#install());

    const [ports, now, before] = [heldPorts(), performance.now(), this.#seenAt];
    const unwired = namespaces
      .filter(({ interfaces }) => interfaces.length === 0)
      .map(({ inode }) => `namespace ${inode}`);
    const keys = [...ports.map(({ index }) => `port ${index}`), ...unwired];
    this.#seenAt = new Map(keys.map((key) => [key, before.get(key) ?? now]));
    const ageOf = (key: string): number => now - (this.#seenAt.get(key) ?? now);
    const isOf = (some: WorkloadNamespace[], { index }: BridgePort): boolean =>
      some.some(({ hostLinks }) => hostLinks?.includes(index));
    await releasePorts(ports.filter((port) => isOf(judged, port)));

    const others = ports.filter((port) => !isOf(namespaces, port) && ageOf(`port ${port.index}`) >= UNCLAIMED_MS);
    if (others.length === 0 || unwired.some((key) => ageOf(key) < WIRING_MS) || this.#asking) return;
    // An engine that hangs must not hold up the rules, so nothing waits for this. A port that it leaves is tried again.
    this.#asking = true;
    void isStarting()
      .then((starting) => releasePorts(starting ? [] : others))
      .catch(() => {})
      .finally(() => (this.#asking = false));
  }

  async #install(): Promise<void> {
    if (this.#installed === true) return this.#repair();
    if (!(await isInstalled())) {
      // What ran before there was a policy goes on running.
      await releasePorts(heldPorts());
      await transact(HOLD_COMMANDS);
    }
    this.#installed = true;
  }

  async #repair(): Promise<void> {
    if (this.#installed !== true || !this.#damaged) return;
    this.#damaged = false;
    try {
      if (!(await isInstalled())) await transact(HOLD_COMMANDS);
    } catch (error) {
      this.#damaged = true;
      throw error;
    }
  }

  async #remove(): Promise<void> {
    if (this.#installed !== false && (await isInstalled())) await transact(removal(HOLD_TABLE, "bridge"));
    this.#installed = false;
  }
}

async function isInstalled(): Promise<boolean> {
  const ruleset = await runIn(undefined, ["nft", "list", "table", "bridge", HOLD_TABLE]).catch(() => "");
  return ruleset.match(/ drop$/gm)?.length === 2;
}

function heldPorts(): BridgePort[] {
  return portsIn(0);
}

function portsIn(group: number): BridgePort[] {
  return holdablePorts().filter((port) => port.group === group);
}

/** The links that the hold applies to, released or not. */
export function holdablePorts(): (BridgePort & { group: number })[] {
  return readdirSync(LINKS).flatMap((name) => {
    const read = (file: string): number => Number(readFileSync(`${LINKS}/${name}/${file}`, "utf8"));
    try {
      return name.startsWith("veth") && read("brport/port_no") > 0
        ? { index: read("ifindex"), group: read("netdev_group") }
        : [];
    } catch {
      // It is on no bridge, or has just gone.
      return [];
    }
  });
}

/** Puts the released links back in no group, once the hold has been removed. */
export function forgetReleases(): Promise<void> {
  return regroup(portsIn(RELEASED), RELEASED, 0);
}

function releasePorts(ports: BridgePort[]): Promise<void> {
  return regroup(ports, 0, RELEASED);
}

async function regroup(ports: BridgePort[], from: number, to: number): Promise<void> {
  if (ports.length === 0) return;
  const commands = ports.map(({ index }) => `link set dev if${index} group ${to}\n`).join("");
  await runIn(undefined, ["ip", "-force", "-batch", "-"], commands).catch((error: unknown) => {
    // A port may have gone meanwhile.
    if (portsIn(from).some((left) => ports.some(({ index }) => index === left.index))) throw error;
  });
}
