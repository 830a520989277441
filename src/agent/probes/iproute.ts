import { z } from "zod";
import { compareIps, familyOf, workloadIp } from "../../model/ip.ts";
import { compareText } from "../../model/record.ts";
import { innerLinks } from "./inner-links.ts";

/** An interface that has an address other than a loopback or link-local one. */
export interface Link {
  index: number;
  name: string;
  mac: string | null;
  /** Its network exists only inside the namespace, so no other machine knows its addresses. */
  inner: boolean;
  /** Of a veth, the index of its other end in another namespace. */
  peerIndex?: number;
  addresses: string[];
  /** The addresses that failed duplicate address detection. */
  duplicates: string[];
}

/** What a line of `ip monitor` says. Less detail means that more may have changed. */
export interface KernelChange {
  /** Null when any namespace may have changed, as after an overflow. */
  nsid: number | null;
  address: { linkIndex: number; ip: string | null; held: boolean } | null;
}

const linkSchema = z.object({
  ifindex: z.number(),
  ifname: z.string(),
  address: z.string().optional(),
  master: z.string().optional(),
  link: z.string().nullish(),
  link_index: z.number().optional(),
  link_netnsid: z.number().optional(),
  linkinfo: z.object({ info_kind: z.string().optional() }).optional(),
  addr_info: z.array(
    z.object({ local: z.string().optional(), tentative: z.boolean().optional(), dadfailed: z.boolean().optional() }),
  ),
});

/** Reads the output of `ip -details -json address`. */
export function parseLinks(json: string): Link[] {
  const links = z.array(linkSchema).parse(JSON.parse(json));
  const inner = innerLinks(
    links.map(({ ifname, linkinfo, master, link, link_netnsid }) => ({
      name: ifname,
      kind: linkinfo?.info_kind,
      master,
      lower: link ?? undefined,
      peerNamespace: link_netnsid,
    })),
  );
  return links
    .map(({ ifindex, ifname, address, addr_info, link_index, linkinfo }) => ({
      index: ifindex,
      name: ifname,
      mac: address ?? null,
      inner: inner.has(ifname),
      ...(linkinfo?.info_kind === "veth" && link_index !== undefined && { peerIndex: link_index }),
      addresses: ipsOf(addr_info.filter(({ tentative, dadfailed }) => !tentative && !dadfailed)),
      duplicates: ipsOf(addr_info.filter(({ dadfailed }) => dadfailed)),
    }))
    .filter(({ addresses, duplicates }) => addresses.length + duplicates.length > 0)
    .sort((a, b) => compareText(a.name, b.name));
}

function ipsOf(addresses: z.infer<typeof linkSchema>["addr_info"]): string[] {
  const ips = new Set(addresses.flatMap(({ local }) => workloadIp(local ?? "") ?? []));
  return [...ips].sort((a, b) => familyOf(a) - familyOf(b) || compareIps(a, b));
}

/** Reads the output of `ip -json netns list`, where there is one namespace to list. */
export function parseNsid(json: string): number {
  return z.tuple([z.object({ id: z.number() })]).parse(JSON.parse(json))[0].id;
}

/** Reads a line of `ip -oneline monitor link address all-nsid`. */
export function parseChange(line: string): KernelChange {
  const [, nsid, rest = ""] = /^\[nsid (\d+)\](.*)$/s.exec(line) ?? [];
  if (nsid === undefined) return { nsid: null, address: null };
  const [, deleted, index, ip, flags = ""] = /^(Deleted )?(\d+): \S+ +inet6? ([\da-f.:]+)(.*)$/s.exec(rest) ?? [];
  if (ip === undefined || flags.includes(" dadfailed ")) return { nsid: Number(nsid), address: null };
  const held = deleted === undefined && !flags.includes(" tentative ");
  return { nsid: Number(nsid), address: { linkIndex: Number(index), ip: workloadIp(ip), held } };
}

/** Each router advertisement announces again the addresses that it renews. Those must start no process. */
export function isNews({ address }: KernelChange, links: readonly Link[]): boolean {
  if (address === null) return true;
  const { linkIndex, ip, held } = address;
  return ip !== null && held !== links.some((link) => link.index === linkIndex && link.addresses.includes(ip));
}
