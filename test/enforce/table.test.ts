import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { KeptTable } from "../../src/agent/enforce/kernel/kept-table.ts";
import { WORKLOAD_TABLE } from "../../src/agent/enforce/tables/workload.ts";
import { NamespaceGone } from "../../src/nftables/nft.ts";
import { describeWith, eventually, openLab } from "../lab/index.ts";
import { bareNamespace, count, flows, MANY_PEERS, stalls } from "./wire.ts";

const describe = await describeWith("root", "nft", "python3");
const tcp = (from, to = from) => ({ protocol: "tcp", from, to });
const allow = (set, ports = null, maxStaleMs = null) => ({ set, ports, maxStaleMs });
const enforce = (...rules) => ({ mode: "enforce", rules });

describe("the table in an allocation's namespace", () => {
  let lab, db, api, other;
  const nft = (...args) => db.machine.run(["nft", ...args]);
  /** A dropped datagram is an error to its sender, which a server outlives. */
  const PRELUDE = `import contextlib, socket, time
def udp(): return socket.socket(2, 2)
def send(s, to):
  with contextlib.suppress(OSError): s.sendto(b".", to)
`;
  const python = ({ machine }, script) =>
    machine.start(["python3", "-c", PRELUDE + script], { ready: ({ stdout }) => stdout });
  const expectProbe = (from, targets, outcomes) =>
    eventually(async () => expect(await from.probe(targets)).toEqual(outcomes));

  beforeAll(async () => {
    lab = await openLab();
    [db, api, other] = await Promise.all([1, 2, 3].map((n) => bareNamespace(lab, `fd00:99::${n}`)));
  });
  beforeEach(async () => {
    await db.write({});
    db.table.takeDenials();
  });
  afterAll(() => lab?.close());

  test("admits by set, range, protocol and port in both families, counts the rest, and spells no name", async () => {
    const name = 'x" ; flush ruleset #';
    const rules = [
      allow(name, [tcp(80, 81), { protocol: "udp", from: 90, to: 90 }, { protocol: "icmp" }]),
      { cidr: "fd00:99::/64", except: [`${api.v6}/128`, "10.0.0.0/8"], ports: [tcp(90)] },
    ];
    await db.write({ ingress: enforce(...rules) }, { [name]: [api.v4, api.v6] });
    const targets = [db.v4, db.v6].flatMap((ip) => [
      { ip, port: 81 },
      { ip, port: 90 },
      { ip, port: 90, protocol: "udp" },
    ]);
    await Promise.all([
      expectProbe(api, targets, ["open", "dropped", "open", "open", "dropped", "open"]),
      expectProbe(other, targets, ["dropped", "dropped", "dropped", "dropped", "open", "dropped"]),
      expectProbe(
        db,
        [
          { ip: "127.0.0.1", port: 90 },
          { ip: db.v4, port: 90 },
          { ip: other.v6, port: 80 },
        ],
        ["open", "open", "open"],
      ),
    ]);
    expect(await nft("list", "ruleset")).not.toContain("flush");

    db.table.distrust();
    expect(await db.write({ ingress: enforce(...rules) }, { [name]: [api.v4, api.v6] })).toBe(false);
    const denials = db.table.takeDenials();
    expect(denials).toContainEqual(
      expect.objectContaining({ direction: "ingress", mode: "enforce", source: api.v6, protocol: "tcp", port: 90 }),
    );
    expect(denials.filter(({ source, port }) => source === api.v4 && port === 81)).toEqual([]);
  });

  test("lets out only to the allowed endpoints, with no exception for the node", async () => {
    const egress = enforce({ endpointSet: "e", maxStaleMs: null });
    await db.write({ egress, node: [other.v4] }, { e: [`${api.v4} . 6 . 80`, `${api.v6} . 17 . 81`] });
    const targets = [
      { ip: api.v4, port: 80 },
      { ip: api.v4, port: 81 },
      { ip: api.v6, port: 81, protocol: "udp" },
      { ip: other.v4, port: 80 },
    ];
    await expectProbe(db, targets, ["open", "dropped", "open", "dropped"]);
    await expectProbe(other, [{ ip: db.v4, port: 80 }], ["open"]);
  });

  test("keeps a newcomer from the addresses and the mapped ports of some receivers, and from nothing else", async () => {
    await db.write({ keptFrom: { addresses: [api.v6], ports: [`${other.v4} . 80`] } });
    const targets = [api.v6, api.v4, other.v4].map((ip) => ({ ip, port: 80 }));
    await expectProbe(db, [...targets, { ip: other.v4, port: 81 }], ["dropped", "open", "dropped", "open"]);
  });

  test("at switching on, keeps an outbound connection that only receives, and cuts an inbound one that only receives", async () => {
    const [outbound, inbound] = await Promise.all([db.start("stream", other.v4, 80), other.start("stream", db.v6, 80)]);
    await Promise.all([outbound, inbound].map((each) => flows(each, count(each, "."))));
    await db.write({ ingress: enforce() });
    await stalls(outbound, count(outbound, "."), count(inbound, "."));
    await db.write({ ingress: enforce(allow("s")) }, { s: [other.v6] });
    await flows(inbound, count(inbound, "."));
    await Promise.all([outbound.kill(), inbound.kill()]);
  });

  test("at switching on, cuts what a UDP server streams to a client from an unconnected socket", async () => {
    const server = await python(
      db,
      `s = udp(); s.bind(("", 99)); print(flush=True); _, to = s.recvfrom(9)
while True: send(s, to); time.sleep(0.02)`,
    );
    const client = await python(
      other,
      `s = udp(); s.sendto(b".", ("${db.v4}", 99))
while True: print(s.recv(9).decode(), end="", flush=True)`,
    );
    const control = await db.start("stream", other.v4, 80);
    await flows(client, count(client, "."));
    await db.write({ ingress: enforce() });
    await stalls(control, count(control, "."), count(client, "."));
    await db.write({ ingress: enforce(allow("s")) }, { s: [other.v4] });
    await flows(client, count(client, "."));
    await Promise.all([server, client, control].map((each) => each.kill()));
  });

  test("lets DHCP's broadcasts and IGMP out, but not other packets between DHCP's ports", async () => {
    await db.write({ egress: enforce() });
    const sends = (socket, to) =>
      db.machine.run([
        "python3",
        "-c",
        `import socket; s = ${socket}; s.setsockopt(1, 6, 1); s.setsockopt(1, 25, b"eth0"); s.bind(("", 68)); s.sendto(b"12345678", ("${to}", 67))`,
      ]);
    await sends("socket.socket(2, 2)", "255.255.255.255");
    await sends("socket.socket(2, 3, 2)", "224.0.0.22");
    await expect(sends("socket.socket(2, 2)", other.v4)).rejects.toThrow("not permitted");
  });

  /** Prints a line for each packet that a socket gets. */
  const receiving = (on, socket) =>
    python(on, `s = ${socket}\nprint("ready", flush=True)\nwhile True: print(s.recv(99).hex(), flush=True)`);
  const sendFrom = ({ machine }, script) => machine.run(["python3", "-c", PRELUDE + script]);

  test("lets a querier's IGMP in, and in audit records the multicast of a joined group, and of no other", async () => {
    const join = `udp(); s.bind(("", 5000)); s.setsockopt(0, 35, socket.inet_aton("239.1.1.1") + socket.inet_aton("${db.v4}"))`;
    const [member, queries] = await Promise.all([receiving(db, join), receiving(db, "socket.socket(2, 3, 2)")]);
    const send = (socket, bytes, group) =>
      sendFrom(
        api,
        `s = ${socket}; s.setsockopt(1, 25, b"eth0"); s.sendto(bytes.fromhex("${bytes}"), ("${group}", 5000))`,
      );
    const QUERY = "1164ee9b00000000";
    await db.write({ ingress: enforce() });
    await send("udp()", "dead", "239.1.1.1");
    await send("socket.socket(2, 3, 2)", QUERY, "224.0.0.1");
    await queries.until(() => queries.stdout.includes(QUERY));

    const ingress = { mode: "audit", rules: [] };
    await db.write({ ingress });
    await send("udp()", "0ff0", "239.2.2.2");
    await send("udp()", "beef", "239.1.1.1");
    await member.until(() => member.stdout.includes("beef"));
    db.table.distrust();
    expect(await db.write({ ingress })).toBe(false);
    expect(member.stdout).not.toContain("dead");
    expect(db.table.takeDenials()).toMatchObject([
      { mode: "audit", source: api.v4, destination: "239.1.1.1", port: 5000 },
    ]);
    await Promise.all([member.kill(), queries.kill()]);
  });

  test("judges SCTP by its port, in both directions", async () => {
    // The kernel may have no SCTP sockets, so these are INIT packets made by hand.
    const init = (from, to, port) =>
      sendFrom(
        from,
        `import struct
def crc32c(data, crc=0xffffffff):
  for byte in data:
    crc ^= byte
    for _ in range(8): crc = crc >> 1 ^ 0x82f63b78 * (crc & 1)
  return struct.pack("<I", crc ^ 0xffffffff)
head, chunk = struct.pack("!HHI", 40000, ${port}, 0), struct.pack("!BBHIIHHI", 1, 0, 20, 7, 65535, 1, 1, 1)
socket.socket(2, 3, 132).sendto(head + crc32c(head + bytes(4) + chunk) + chunk, ("${to.v4}", 0))`,
      );
    const rules = enforce(allow("s", [{ protocol: "sctp", from: 9003, to: 9003 }, tcp(9005)]));
    await db.write({ ingress: rules, egress: rules }, { s: [api.v4] });
    const receiver = await receiving(db, "socket.socket(2, 3, 132)");
    for (const port of [9005, 9003]) await init(api, db, port);
    // The ports 40000 and 9003.
    await receiver.until(() => receiver.stdout.includes("9c40232b"));
    expect(receiver.stdout).not.toContain("9c40232d");
    await init(db, api, 9003);
    await expect(init(db, api, 9005)).rejects.toThrow("not permitted");
    await receiver.kill();
  });

  test("resets an allowed client's connection to the last holder of its address", async () => {
    const heir = await bareNamespace(lab, "fd00:99::9");
    await db.machine.run(["ip", "address", "add", "fd00:99::8/64", "dev", "eth0", "nodad"]);
    // Not a client in Node, which takes a reset behind unread data for the stream's end.
    const client = await python(
      api,
      `s = socket.create_connection(("fd00:99::8", 80))
while True:
  with contextlib.suppress(BlockingIOError): print(s.recv(99, socket.MSG_DONTWAIT).decode(), end="", flush=True)
  s.send(b"A"); time.sleep(0.05)`,
    );
    await flows(client, count(client, "."));
    await heir.write({ ingress: enforce(allow("s", [tcp(80)])), egress: enforce() }, { s: [api.v6] });
    await db.machine.run(["ip", "address", "del", "fd00:99::8/64", "dev", "eth0"]);
    await heir.machine.run(["ip", "address", "add", "fd00:99::8/64", "dev", "eth0", "nodad"]);
    await api.machine.run(["ip", "neighbour", "flush", "all"]);
    await eventually(() => expect(client.log).toContain("ConnectionResetError"));
  });

  test("in audit records what it would drop, and drops nothing", async () => {
    const ingress = { mode: "audit", rules: [] };
    await db.write({ ingress });
    await expectProbe(api, [{ ip: db.v4, port: 80 }], ["open"]);
    db.table.distrust();
    await db.write({ ingress });
    expect(db.table.takeDenials()).toMatchObject([{ mode: "audit", source: api.v4, destination: db.v4, port: 80 }]);
  });

  test("counts others' denials through a scan of every port, empties a crowded set, and reads one before it goes", async () => {
    const ingress = enforce();
    const send = async (from, ports, source = from.v4) => {
      const script = `s = udp(); s.bind(("${source}", 0))\nfor port in ${ports}: send(s, ("${db.v4}", port))`;
      await from.machine.run(["python3", "-c", PRELUDE + script]);
    };
    const read = async () => {
      db.table.distrust();
      await db.write({ ingress });
      return db.table.takeDenials();
    };
    await db.write({ ingress });
    await expectProbe(other, [{ ip: db.v4, port: 80 }], ["dropped"]);
    await expectProbe(api, [{ ip: db.v4, port: 80 }], ["dropped"]);
    await read();
    await send(other, "range(1, 65536)");
    await send(api, "[7, 7]");
    const scanned = await read();
    expect(scanned.filter(({ source }) => source === api.v4)).toMatchObject([{ port: 7, packets: 2, before: 0 }]);
    expect(scanned.filter(({ port }) => port === null)).toMatchObject([{ source: other.v4, protocol: "udp" }]);
    expect(scanned.some(({ cut }) => cut)).toBe(false);

    await send(api, "range(1000, 2000)");
    await read();
    await nft("flush", "set", "inet", WORKLOAD_TABLE, "denied_ingress_enforce_rates_v4");
    await send(api, "[7]");
    await db.write({});
    expect(db.table.takeDenials()).toContainEqual(
      expect.objectContaining({ source: api.v4, port: 7, packets: 1, before: 0 }),
    );
  });

  test("closes a rule with maxStale by itself, leaves a range open, and opens again once current", async () => {
    const ingress = enforce(allow("s", [tcp(80)], 60_000), { cidr: `${api.v4}/32`, except: [], ports: [tcp(81)] });
    const targets = [80, 81].map((port) => ({ ip: db.v4, port }));
    await db.write({ ingress }, { s: [api.v4] }, performance.now() - 59_500);
    await expectProbe(api, targets, ["dropped", "open"]);
    await db.write({ ingress }, { s: [api.v4] });
    await expectProbe(api, targets, ["open", "open"]);
    expect(db.table.needsWrite(performance.now())).toBe(false);
  });

  test.each([
    "flush ruleset",
    `flush table inet ${WORKLOAD_TABLE}`,
    `insert rule inet ${WORKLOAD_TABLE} arriving accept`,
    `add table inet ${WORKLOAD_TABLE} { flags dormant; }`,
    `add element inet ${WORKLOAD_TABLE} generation { 0 }`,
    `add element inet ${WORKLOAD_TABLE} generation { 0 }; flush set inet ${WORKLOAD_TABLE} current_within_ms_60000`,
  ])("repairs the table after: %s", async (damage) => {
    const write = () => db.write({ ingress: enforce(allow("s", null, 60_000)) }, { s: [api.v4] });
    const ruleset = async () =>
      (await nft("--stateless", "list", "ruleset")).replace(/ timeout \w+( expires \w+)?|0x\w+|.*ct mark.*/g, "");
    await write();
    const sound = await ruleset();
    const provesIntact = () => db.table.provesIntact(Number.NEGATIVE_INFINITY);
    expect(await provesIntact()).toBe(true);
    await nft(damage);
    expect(await provesIntact()).toBe(false);
    expect(await write()).toBe(true);
    expect(await ruleset()).toBe(sound);
  });

  test("does not take a table whose lease was flushed for intact, and renews that", async () => {
    const write = () => db.write({ ingress: enforce(allow("s", null, 60_000)) }, { s: [api.v4] });
    const lease = ["set", "inet", WORKLOAD_TABLE, "current_within_ms_60000"];
    await write();
    await nft("flush", ...lease);
    expect(await db.table.provesIntact(Number.NEGATIVE_INFINITY)).toBe(false);
    await write();
    expect(await nft("list", ...lease)).toContain("ipv4 timeout");
  });

  test("does not take a saved copy of a large table for intact, though it differs only in the peers", async () => {
    const write = (...more) => db.write({ ingress: enforce(allow("s")) }, { s: [...MANY_PEERS, ...more] });
    await write();
    expect(await db.table.provesIntact(Number.NEGATIVE_INFINITY)).toBe(true);
    const saved = lab.host.write("saved.nft", `flush ruleset\n${await nft("list", "ruleset")}`);
    await write(api.v4);
    await nft("--file", saved);
    await expectProbe(api, [{ ip: db.v4, port: 80 }], ["dropped"]);
    expect(await db.table.provesIntact(Number.NEGATIVE_INFINITY)).toBe(false);
    await write(api.v4);
    await expectProbe(api, [{ ip: db.v4, port: 80 }], ["open"]);
  });

  test("writes a new member as just that, and leaves nothing when no rule is wanted", async () => {
    const ingress = enforce(allow("s"));
    await db.write({ ingress }, { s: [api.v4, "192.0.2.1"] });
    const rules = async () => (await nft("--handle", "list", "ruleset")).match(/.*comment.*/g);
    const before = await rules();
    await db.write({ ingress }, { s: [api.v4, "192.0.2.1", "192.0.2.2"] });
    expect(await rules()).toEqual(before);
    expect(await nft("list", "ruleset")).toMatch(/elements = \{ 192\.0\.2\.1, 192\.0\.2\.2,\s+198/);
    await db.write({});
    expect(await nft("list", "ruleset")).toBe("");
  });

  test("does not enter a path that leads to another namespace by now", async () => {
    const table = new KeptTable(WORKLOAD_TABLE, { ...db.namespace, path: api.namespace.path });
    await expect(table.write(null, 0)).rejects.toThrow(NamespaceGone);
  });
});
