import type { Rules } from "./saved-rules.ts";
import { type Members, membersOf, type PeerSets, PROTOCOL_NUMBERS } from "./tables/builder.ts";

/** A list that has not changed keeps its identity, and so do its members: a table then skips it without a look. */
const known = new WeakMap<object, Members>();
const NONE = membersOf([]);

export const NO_PEERS: PeerSets = { addresses: () => NONE, endpoints: () => NONE };

/** The sets of a node's rules, without the addresses in `vacated`. */
export function peerSets({ sets, endpointSets }: Rules, vacated: string[]): PeerSets {
  const addresses = new Map<string, Members>();
  const without = (members: Members): Members =>
    vacated.some((ip) => has(members, ip))
      ? membersOf([...members[4], ...members[6]].filter((ip) => !vacated.includes(ip)))
      : members;
  return {
    addresses: (key) => {
      const members = addresses.get(key) ?? without(membersIn(sets[key], String));
      addresses.set(key, members);
      return members;
    },
    endpoints: (key) =>
      membersIn(endpointSets[key], ([ip, protocol, port]) => `${ip} . ${PROTOCOL_NUMBERS[protocol]} . ${port}`),
  };
}

/** The same sets, cut down to these addresses. */
export function among(ips: string[], peers: PeerSets): PeerSets {
  return { ...peers, addresses: (key) => membersOf(ips.filter((ip) => has(peers.addresses(key), ip))) };
}

function has(members: Members, ip: string): boolean {
  return members[4].has(ip) || members[6].has(ip);
}

function membersIn<T>(list: T[] | undefined, spell: (item: T) => string): Members {
  if (list === undefined) return NONE;
  const members = known.get(list) ?? membersOf(list.map(spell));
  known.set(list, members);
  return members;
}
