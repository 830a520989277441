import type { Allocation } from "../model/record.ts";
import { MultiMap } from "../util/multimap.ts";
import { type Enforcer, receiverOf } from "./rows.ts";

/** Which nodes enforce, at which addresses, and whom they guard. */
export class Enforcers {
  readonly #rows = new Map<string, { row: Enforcer; guards: Set<string> }>();
  readonly #byAddress = new MultiMap<string>();
  readonly #byReceiver = new MultiMap<string>();

  get ids(): Iterable<string> {
    return this.#rows.keys();
  }

  get(nodeId: string): Enforcer | undefined {
    return this.#rows.get(nodeId)?.row;
  }

  set(nodeId: string, row: Enforcer | null): void {
    this.#file(nodeId, "delete");
    if (row === null) this.#rows.delete(nodeId);
    else this.#rows.set(nodeId, { row, guards: new Set(row.guards) });
    this.#file(nodeId, "add");
  }

  /** An address that two nodes have, such as docker0's, says nothing about which of them is sending. */
  addressesOf(nodeId: string): string[] {
    return this.get(nodeId)?.addresses.filter((ip) => this.nodesAt(ip).every((id) => id === nodeId)) ?? [];
  }

  /** The enforcing nodes that have this address. */
  nodesAt(ip: string): string[] {
    return this.claimantsOf(ip).filter((nodeId) => this.get(nodeId)?.state === "enforcing");
  }

  /** Every node that has reported this address, such as one that has since been replaced. */
  claimantsOf(ip: string): string[] {
    return [...this.#byAddress.get(ip)];
  }

  hasGuard(nodeId: string, key: string): boolean {
    return this.#rows.get(nodeId)?.guards.has(key) ?? false;
  }

  /** The receivers that a node guards, or has been asked to. */
  receiversOf(nodeId: string): string[] {
    const row = this.get(nodeId);
    return row === undefined ? [] : [...row.guards.map(receiverOf), ...row.knockedAt];
  }

  guardsOf(receiverId: string): Iterable<string> {
    return this.#byReceiver.get(receiverId);
  }

  /** Why no rules govern an allocation, for which it also gets no right as a peer. Null if they can. */
  obstacle({ id, node, addressStatus, addresses }: Allocation): string | null {
    if (addressStatus === "host") return "it uses its node's own network";
    const row = this.get(node.id);
    if (row === undefined || row.state === "off") return `node ${node.name} has no agent that enforces`;
    if (row.state === "silent") return `the agent of node ${node.name} has stopped reporting`;
    const unseen = addressStatus === "unobserved" && addresses.length === 0;
    return row.unenforced.find((each) => each.id === id)?.reason ?? (unseen ? "no source sees its network" : null);
  }

  #file(nodeId: string, action: "add" | "delete"): void {
    for (const ip of this.get(nodeId)?.addresses ?? []) this.#byAddress[action](ip, nodeId);
    for (const receiver of this.receiversOf(nodeId)) this.#byReceiver[action](receiver, nodeId);
  }
}
