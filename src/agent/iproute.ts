import { z } from "zod";
import { compareIps, familyOf, workloadIp } from "../model/ip.ts";
import { compareText } from "../model/record.ts";

/** An interface that has at least one address of a workload's own. */
export interface Link {
  index: number;
  name: string;
  mac: string | null;
  addresses: string[];
}

/** What a line of `ip monitor` says. Less detail means that more may have changed. */
export interface Change {
  /** Null when any namespace may have changed, as after an overflow. */
  nsid: number | null;
  address: { linkIndex: number; ip: string | null; held: boolean } | null;
}

const linksSchema = z.array(
  z.object({
    ifindex: z.number(),
    ifname: z.string(),
    address: z.string().optional(),
    addr_info: z.array(
      z.object({ local: z.string().optional(), tentative: z.boolean().optional(), dadfailed: z.boolean().optional() }),
    ),
  }),
);

/** Reads the output of `ip -json address`. */
export function parseLinks(json: string): Link[] {
  return linksSchema
    .parse(JSON.parse(json))
    .map(({ ifindex, ifname, address, addr_info }) => {
      const ips = addr_info.flatMap((a) => (a.tentative || a.dadfailed ? [] : (workloadIp(a.local ?? "") ?? [])));
      const addresses = [...new Set(ips)].sort((a, b) => familyOf(a) - familyOf(b) || compareIps(a, b));
      return { index: ifindex, name: ifname, mac: address ?? null, addresses };
    })
    .filter((link) => link.addresses.length > 0)
    .sort((a, b) => compareText(a.name, b.name));
}

/** Reads the output of `ip -json netns list`, where there is one namespace to list. */
export function parseNsid(json: string): number {
  return z.tuple([z.object({ id: z.number() })]).parse(JSON.parse(json))[0].id;
}

/** Reads a line of `ip -oneline monitor link address all-nsid`. */
export function parseChange(line: string): Change {
  const [, nsid, rest = ""] = /^\[nsid (\d+)\](.*)$/s.exec(line) ?? [];
  if (nsid === undefined) return { nsid: null, address: null };
  const [, deleted, index, ip, flags = ""] = /^(Deleted )?(\d+): \S+ +inet6? ([\da-f.:]+)(.*)$/s.exec(rest) ?? [];
  if (ip === undefined) return { nsid: Number(nsid), address: null };
  const held = deleted === undefined && !/ (tentative|dadfailed) /.test(flags);
  return { nsid: Number(nsid), address: { linkIndex: Number(index), ip: workloadIp(ip), held } };
}

/** Each router advertisement announces again the addresses that it renews. Those must start no process. */
export function isNews({ address }: Change, links: readonly Link[]): boolean {
  if (address === null) return true;
  const { linkIndex, ip, held } = address;
  return ip !== null && held !== links.some((link) => link.index === linkIndex && link.addresses.includes(ip));
}
