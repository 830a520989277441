import type { Allocation } from "../model/record.ts";
import { named, type Party } from "../policy/answers.ts";
import type { Hosts } from "./hosts.ts";
import { nameOf } from "./member.ts";

export function partyOf(record: Allocation, ip: string | null): Party {
  return { ip, allocation: named(record), node: record.node.name };
}

/** An address that no allocation holds. It may be a node's own. */
export function strangerAt(hosts: Hosts, ip: string): Party {
  const [host] = hosts.at(ip);
  return { ip, allocation: null, node: host === undefined ? null : nameOf(host) };
}
