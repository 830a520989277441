import { type Destination, portDestination, serviceDestination } from "../model/destination.ts";
import { allocationIps } from "../model/reach.ts";
import { type Allocation, isReady } from "../model/record.ts";
import { MAX_LABEL_BYTES, MAX_NAME_BYTES } from "./protocol.ts";
import { addressData, srvData } from "./record-data.ts";
import { type Addresses, byFamily, type RecordSets, type Srv } from "./record-sets.ts";

// Which names an allocation has, and what it puts under each. docs/dns.md has them as a table.

/** One allocation's part in one name. It is listed whether it is ready or not, so a name never changes hands with health. */
export interface NameMember {
  /** In lower case, without the domain. */
  name: string;
  /** What the name stands for, exactly as Nomad spells it. A name with two meanings gives no address. */
  meaning: string;
  /** Only the listings of the highest rank under a name are given. */
  rank: number;
  sets: Partial<RecordSets>;
}

/** Dots are allowed, and make further labels. */
const SPELLABLE = new RegExp(`^[\\w-]{1,${MAX_LABEL_BYTES}}(\\.[\\w-]{1,${MAX_LABEL_BYTES}})*$`);

/** Which allocation an index stands for while one replaces another. */
const STATE_RANK: Record<Allocation["state"], number> = { running: 3, starting: 2, disconnected: 1, stopping: 0 };
const ABOVE_ANY_VERSION = 2 ** 32;
const CANARY_RANK = -1;

/** The last three labels of a name. Names in different branches cannot collide. */
export function branchOf(name: string): string {
  let start = name.length;
  for (let i = 0; i < 3 && start > 0; i++) start = name.lastIndexOf(".", start - 1);
  return name.slice(start + 1);
}

/** The branches in which a record has names. */
export function branchesOf({ namespace, job, services }: Allocation): Set<string> {
  const names = [`${job}.${namespace}.job`, ...services.map(({ name }) => `${name}.${namespace}.service`)];
  return new Set(names.filter((name) => SPELLABLE.test(name)).map((name) => branchOf(name.toLowerCase())));
}

/** A record's listings in one branch. What cannot be spelled is left out: any respelling could be another's name. */
export function listingsOf(record: Allocation, branch: string, domain: string): NameMember[] {
  const listings = branch.endsWith(".job") ? jobListings(record, domain) : serviceListings(record, domain);
  return listings
    .filter(({ name }) => name.length < MAX_NAME_BYTES && SPELLABLE.test(name))
    .map((listing) => ({ ...listing, name: listing.name.toLowerCase() }))
    .filter(({ name }) => branchOf(name) === branch);
}

function jobListings(record: Allocation, domain: string): NameMember[] {
  const { namespace, job, group, canary } = record;
  const serving = record.ready && !canary;
  const addresses = encode(allocationIps(record));
  const ports = record.ports.map((port) => ({
    label: port.label,
    srv: serving ? srvRecords(record, portDestination(record, port), domain) : [],
  }));

  const ofJob = { name: `${job}.${namespace}.job`, meaning: `job ${JSON.stringify(job)} in ${namespace}` };
  const ofGroup = { name: `${group}.${ofJob.name}`, meaning: `group ${JSON.stringify(group)} of ${ofJob.meaning}` };
  const listings: NameMember[] = [ofJob, ofGroup].flatMap((names) => [
    { ...names, rank: 0, sets: serving ? addresses : {} },
    ...ports.flatMap(({ label, srv }) => portListings({ ...names, rank: 0 }, label, srv)),
  ]);

  const index = /\[(\d+)\]$/.exec(record.name)?.[1];
  if (index === undefined) return listings;
  return listings.concat({
    name: `${index}.${ofGroup.name}`,
    meaning: `instance ${index} of ${ofGroup.meaning}`,
    rank: canary ? CANARY_RANK : STATE_RANK[record.state] * ABOVE_ANY_VERSION + (record.jobVersion ?? 0),
    sets: canary ? {} : addresses,
  });
}

function serviceListings(record: Allocation, domain: string): NameMember[] {
  return record.services.flatMap((service) => {
    const destination = serviceDestination(record, service);
    const { ips, label } = destination;
    const sets = isReady(record.state, service.health)
      ? { ...encode(ips), srv: srvRecords(record, destination, domain) }
      : {};
    const name = `${service.name}.${record.namespace}.service`;
    const meaning = `service ${JSON.stringify(service.name)} in ${record.namespace}`;
    // A canary is given only under a tag that no other instance has, as `canary_tags` makes.
    const rank = record.canary ? CANARY_RANK : 0;
    const listings: NameMember[] = [
      { name, meaning, rank, sets: record.canary ? {} : sets },
      ...service.tags.map((tag) => ({ name: `${tag}.${name}`, meaning: `a tag of ${meaning}`, rank, sets })),
    ];
    return label === null
      ? listings
      : [...listings, ...listings.flatMap((listing) => portListings(listing, label, listing.sets.srv ?? []))];
  });
}

/** Nomad does not say which protocol a port speaks, so it is listed for both. */
function portListings({ name, meaning, rank }: Omit<NameMember, "sets">, label: string, srv: Srv[]): NameMember[] {
  const shared = { meaning: `port ${JSON.stringify(label)} of ${meaning}`, rank, sets: { srv } };
  return ["_tcp", "_udp"].map((protocol) => ({ ...shared, name: `_${label}.${protocol}.${name}` }));
}

function srvRecords(record: Allocation, { ips, port }: Destination, domain: string): Srv[] {
  if (port === null || ips.length === 0) return [];
  return [{ data: srvData(port, `${hostName(record, ips)}.${domain}`), target: encode(ips) }];
}

export function allocationName({ id }: Allocation): string {
  return `${id}.alloc`;
}

/**
 * The name of an SRV record's target. A port may be on only some of an allocation's addresses, when two tasks have one
 * each. The target is then a name for just those, below the allocation's own: `10-0-0-7.<id>.alloc`.
 */
function hostName(record: Allocation, ips: string[]): string {
  if (String(ips) === String(allocationIps(record))) return allocationName(record);
  // A host name's label cannot end in a hyphen.
  const label = (ips[0] ?? "").replace(/:$/, ":0");
  return `${label.replace(/[.:]/g, "-")}.${allocationName(record)}`;
}

/** The addresses under an allocation's own name, or one that `hostName` gives below it. Null if it has no such name. */
export function hostAddresses(record: Allocation, name: string): Addresses | null {
  if (name === allocationName(record)) return encode(allocationIps(record));
  const ips = [
    ...record.ports.map((port) => portDestination(record, port).ips),
    ...record.services.map((service) => serviceDestination(record, service).ips),
  ].find((each) => each.length > 0 && hostName(record, each) === name);
  return ips === undefined ? null : encode(ips);
}

function encode(ips: string[]): Addresses {
  return byFamily(ips.map(addressData));
}
