import type { Chain, ChainRule } from "../../../protocol/chain.ts";
import { type Ports, resolvePorts } from "../../../protocol/ports.ts";
import type { DeclaredPort } from "../../../protocol/sets.ts";
import { membersOf } from "../tables/builder.ts";
import { type Guard, type Guards, guardChainName } from "../tables/guards.ts";
import { portsAt } from "./filters.ts";

// Which guard each receiver's addresses and ports lead to.

/** Dynamic ports come and go for as long as the agent runs. */
const MAX_KNOWN_PORTS = 1_000;

/** The ways to a receiver on which it cannot tell who is calling. */
export interface Reachable {
  addresses: string[];
  declared: DeclaredPort[];
  /** The ports of its node at which the guard sees it. */
  proxied: DeclaredPort[];
}

/** Gives a chain's guard for these ports of each rule. */
export type GuardFor = (ports: Ports[]) => Guard;

interface NamedGuard {
  name: string;
  ports: Ports[];
}

/** One element of a verdict map. */
interface Target {
  map: "addresses" | "ports";
  /** An address, or `address . port`. */
  key: string;
  element: string;
  guard: NamedGuard;
}

export interface Targets {
  byReceiver: readonly Target[][];
  /** Those that they lead to. */
  guards: Set<NamedGuard>;
}

/** Finds the targets of the receivers that one chain governs. A guard keeps its name for as long as this does. */
export class TargetFinder {
  readonly #rules: ChainRule[];
  readonly #labels: Set<string>;
  /** By the JSON of their ports. */
  readonly #guards = new Map<string, NamedGuard>();
  /** By a receiver's port and its labels. Most receivers of a class listen on the same few. */
  readonly #byPort = new Map<string, NamedGuard>();
  #ofAddresses: NamedGuard | undefined;

  constructor({ rules }: Chain) {
    this.#rules = rules;
    this.#labels = new Set(
      rules.flatMap(({ ports }) => ports?.flatMap((each) => ("label" in each ? each.label : [])) ?? []),
    );
  }

  find({ addresses, declared, proxied }: Reachable, guardFor: GuardFor): Target[] {
    const atAddress = (ip: string): Target => {
      this.#ofAddresses ??= this.#guard(({ ports }) => resolvePorts(ports, []), guardFor);
      return target("addresses", ip, this.#ofAddresses);
    };
    const atPort = (ip: string, dialled: number, port: number): Target =>
      target("ports", `${ip} . ${dialled}`, this.#guardAt(port, declared, guardFor));
    const named = declared.filter(({ label, fronts }) => this.#labels.has(label) || fronts !== undefined);
    return [
      ...addresses.flatMap((ip) => [atAddress(ip), ...named.map(({ port }) => atPort(ip, port, port))]),
      ...proxied.flatMap(({ port, hostPort, hostIps }) => hostIps.map((ip) => atPort(ip, hostPort, port))),
    ];
  }

  #guardAt(port: number, declared: DeclaredPort[], guardFor: GuardFor): NamedGuard {
    const labels = declared
      .filter((each) => each.port === port)
      .flatMap(({ label, fronts }) => [label, fronts, declared.find((each) => each.port === fronts)?.label]);
    const key = [port, ...labels].join();
    const guard = this.#byPort.get(key) ?? this.#guard((rule) => portsAt(rule, port, declared), guardFor);
    if (this.#byPort.size >= MAX_KNOWN_PORTS) this.#byPort.clear();
    this.#byPort.set(key, guard);
    return guard;
  }

  #guard(portsOf: (rule: ChainRule) => Ports, guardFor: GuardFor): NamedGuard {
    const ports = this.#rules.map(portsOf);
    const key = JSON.stringify(ports);
    const guard = this.#guards.get(key) ?? { name: guardChainName(guardFor(ports)), ports };
    this.#guards.set(key, guard);
    return guard;
  }
}

function target(map: Target["map"], key: string, guard: NamedGuard): Target {
  return { map, key, element: `${key} : jump ${guard.name}`, guard };
}

export function targetsOf(byReceiver: readonly Target[][]): Targets {
  const guards = new Set<NamedGuard>();
  for (const targets of byReceiver) for (const { guard } of targets) guards.add(guard);
  return { byReceiver, guards };
}

/** Of two targets with one key the first counts. */
export function verdictMaps(all: Targets[]): Pick<Guards, Target["map"]> {
  const keys = new Set<string>();
  const elements: Record<Target["map"], string[]> = { addresses: [], ports: [] };
  const add = ({ map, key, element }: Target): void => {
    if (!keys.has(key)) elements[map].push(element);
    keys.add(key);
  };
  for (const { byReceiver } of all) for (const targets of byReceiver) targets.forEach(add);
  return { addresses: membersOf(elements.addresses), ports: membersOf(elements.ports) };
}
