import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { TornReadError } from "../../src/agent/probes/bolt.ts";
import { readState } from "../../src/agent/probes/state-file.ts";
import { describeError } from "../../src/util/errors.ts";
import {
  describeWith,
  eventually,
  job,
  mockTask,
  openLab,
  program,
  SECOND_NS,
  startAgent,
  startNode,
  startNomad,
  until,
} from "../lab/index.ts";
import { allocation, EVENTS_ONLY, probeBecomes, report } from "./reports.ts";

const describe = await describeWith("mock_driver");
const SECRET = "planted-secret-7f3a";
const reader = (file: Buffer) => (position: number, length: number) => file.subarray(position, position + length);

/** Makes the next commit of a bbolt file, with no change in it. Its first two pages take turns to hold the newest. */
function recommit(file: Buffer) {
  const meta = (page: number) => file.subarray(page * file.readUInt32LE(24) + 16).subarray(0, 64);
  const [newest, next] = [meta(0), meta(1)].sort((a, b) => Number(b.readBigUInt64LE(48) - a.readBigUInt64LE(48)));
  newest.copy(next);
  next.writeBigUInt64LE(newest.readBigUInt64LE(48) + 1n, 48);
  let checksum = 0xcbf29ce484222325n;
  for (const byte of next.subarray(0, 56)) checksum = BigInt.asUintN(64, (checksum ^ BigInt(byte)) * 0x100000001b3n);
  next.writeBigUInt64LE(checksum, 56);
}

describe("the client-state probe", () => {
  let lab, nomad, node, agent, early: Buffer, late: Buffer;
  const live = () => join(node.dataDir, "client/state.db");
  /** Two reads that agree were not torn. */
  const snapshot = () =>
    until(() => {
      const file = readFileSync(live());
      return file.equals(readFileSync(live())) && file;
    });
  const tasksOf = async (id: string) => (await allocation(agent, id))?.tasks;

  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab);
    node = await startNode(nomad);
    // The large variable spreads a task's state over several pages.
    const Env = { TOKEN: SECRET, ["__proto__"]: "a name that decoders refuse", LARGE: "x".repeat(9000) };
    const tasks = [
      mockTask({ driver_ip: "10.7.0.1", driver_port_map: "redis:6379" }, { Env }),
      mockTask({ driver_ip: "FD00:0::7" }, { Name: "six" }),
      mockTask({}, { Name: "plain" }),
    ];
    [agent] = await Promise.all([startAgent(node, EVENTS_ONLY), nomad.run(job("first", { tasks }))]);
    early = await snapshot();
    // Enough allocations for the tree to grow branch pages.
    await nomad.run(job("many", { count: 70, tasks: [mockTask({ driver_ip: "10.7.0.2" })] }));
    late = await snapshot();
  });
  afterAll(() => lab?.close());

  test("reports what `nomad operator client-state` prints, and no secret", async () => {
    const copy = join(lab.directory, "copy");
    mkdirSync(copy);
    writeFileSync(join(copy, "state.db"), late);
    const printed = JSON.parse(await lab.host.run([await program("nomad"), "operator", "client-state", copy]));
    expect(JSON.stringify(printed)).toContain(SECRET);
    const expected = Object.keys(printed.Allocations)
      .sort()
      .map((id) => ({
        id,
        interfaces: null,
        tasks: Object.keys(printed.Allocations[id].Tasks).map((name) => {
          const { LocalState, RemoteState } = printed.Allocations[id].Tasks[name];
          const { IP, PortMap } = LocalState.DriverNetwork;
          const driverNetwork = { ip: IP.replace("FD00:0::7", "fd00::7") || null, portMap: PortMap ?? {} };
          return { name, startedAt: RemoteState.StartedAt, driverNetwork, interfaces: null };
        }),
      }));
    expect(expected).toHaveLength(71);
    await eventually(async () => expect((await report(agent)).allocations).toEqual(expected));
    const output = (await agent.api.text("/v1/client/allocations/net")) + agent.process.log;
    expect(output).toContain('{"ip":"10.7.0.1","portMap":{"redis":6379}}');
    expect(output).not.toContain(SECRET);
    expect(output).not.toContain("failing");
    expect(await report(agent)).toMatchObject({ nodeId: node.id, checks: [] });
  });

  test("keeps a task through its shutdown_delay, and drops it when it has ended", async () => {
    const slow = job("slow", { tasks: [mockTask({ driver_ip: "10.7.0.3" }, { ShutdownDelay: 3600 * SECOND_NS })] });
    const brief = job("brief", { tasks: [mockTask({ driver_ip: "10.7.0.4" })] });
    const [[{ ID }], [other]] = await Promise.all([nomad.run(slow), nomad.run(brief)]);
    const [before] = await Promise.all([until(() => tasksOf(ID)), until(() => tasksOf(other.ID))]);
    await nomad.stop(slow);
    await until(async () => JSON.stringify((await nomad.allocation(ID)).TaskStates).includes("shutdown_delay"));
    await nomad.stop(brief);
    await until(async () => !(await tasksOf(other.ID)));
    expect(await tasksOf(ID)).toEqual(before);
  });

  test("gives a restarted task its new start time, and never the host's address", async () => {
    const [{ ID, TaskStates }] = await nomad.run(job("again", { tasks: [mockTask({ driver_ip: node.address })] }));
    await node.api.put(`/v1/client/allocation/${ID}/restart`, {});
    await eventually(async () => {
      const { StartedAt } = (await nomad.allocation(ID)).TaskStates.main;
      expect(StartedAt).not.toBe(TaskStates.main.StartedAt);
      expect(await tasksOf(ID)).toMatchObject([{ startedAt: StartedAt, driverNetwork: { ip: null } }]);
    });
  });

  test("finds a file that comes later, and keeps its last answer while the file is damaged", async () => {
    const directory = join(lab.directory, "elsewhere");
    const args = [...EVENTS_ONLY.args, "--nomad-state-dir", directory];
    const second = await startAgent(node, { args, port: await lab.freePort() });
    const place = (file: Buffer) => {
      writeFileSync(join(directory, "next"), file);
      renameSync(join(directory, "next"), join(directory, "state.db"));
    };
    await probeBecomes(second, "client-state", "off");
    mkdirSync(directory);
    place(early);
    await probeBecomes(second, "client-state", "ok");
    const { allocations } = await report(second);
    expect(allocations).toHaveLength(1);

    place(late.subarray(0, 8192));
    expect((await probeBecomes(second, "client-state", "failing"))?.message).toMatch(/state\.db: it is damaged/);
    expect((await report(second)).allocations).toEqual(allocations);
    place(late);
    await until(async () => (await report(second)).allocations.length === 71);
  });

  test("refuses an empty file, another kind of file, and a layout that it does not know", () => {
    expect(() => readState(reader(Buffer.alloc(0)))).toThrow("not a bbolt database");
    expect(() => readState(reader(Buffer.alloc(20_000, "text")))).toThrow("not a bbolt database");
    const newer = Buffer.from(early.toString("latin1").replaceAll("version3", "version4"), "latin1");
    expect(() => readState(reader(newer))).toThrow("of layout 3");
  });

  test("gives each task as some commit had it, wherever a commit falls in the read", () => {
    const [before, after] = [readState(reader(early)).tasks, readState(reader(late)).tasks];
    const outcomes = new Set<number>();
    for (let reads = 0, point = 0; reads >= point - 1; point++) {
      reads = 0;
      const { tasks, unreadable } = readState((...range) => reader(reads++ < point ? early : late)(...range), after);
      expect(unreadable).toEqual([]);
      expect(
        tasks.filter((task) => !after.includes(task) && !before.some((old) => old.digest === task.digest)),
      ).toEqual([]);
      expect(tasks.filter(({ allocationId }) => allocationId === before[0].allocationId)).toHaveLength(3);
      outcomes.add(tasks.length);
    }
    expect([...outcomes]).toEqual(expect.arrayContaining([before.length, after.length]));
  });

  test("reads it all under a writer that never rests for long enough, and gives up on one that never rests", () => {
    /** The same tree under a new commit, once in so many reads. */
    const busy = (every: number) => {
      const file = Buffer.from(late);
      let reads = 0;
      return (...range: [number, number]) => {
        if (++reads % every === 0) recommit(file);
        return Buffer.from(reader(file)(...range));
      };
    };
    let needed = 0;
    const calm = readState((...range) => {
      needed++;
      return reader(late)(...range);
    });
    expect(readState(busy(Math.floor(needed / 8)))).toEqual(calm);
    expect(() => readState(busy(10))).toThrow(TornReadError);
  });

  test("reports the other tasks when one cannot be decoded, and names that one", async () => {
    const directory = join(lab.directory, "one-bad");
    mkdirSync(directory);
    const [{ allocationId }] = readState(reader(early)).tasks;
    const bad = late.toString("latin1").replaceAll("\xa2IP\xa9FD00:0::7", "\xa2XX\xa9FD00:0::7");
    writeFileSync(join(directory, "state.db"), Buffer.from(bad, "latin1"));
    const args = [...EVENTS_ONLY.args, "--nomad-state-dir", directory];
    const second = await startAgent(node, { args, port: await lab.freePort() });
    const { probes, allocations, unreadable } = await report(second);
    const message = `cannot decode the state of the task six of ${allocationId}`;
    expect(probes).toContainEqual({ name: "client-state", state: "ok", message });
    expect(unreadable).toEqual([allocationId]);
    expect(allocations.flatMap(({ tasks }) => tasks)).toHaveLength(72);
    await second.process.stop();
  });

  test("ends on any damage, with bounded reads and no secret in its error", () => {
    // Damage to what is never read would test nothing.
    const ranges: [number, number][] = [];
    readState((...range) => {
      if (range[1] > 0) ranges.push(range);
      return reader(early)(...range);
    });
    const damage = fc.tuple(fc.constantFrom(...ranges), fc.nat(), fc.nat(255));
    let refused = 0;
    fc.assert(
      fc.property(fc.array(damage, { minLength: 1, maxLength: 4 }), (changes) => {
        const file = Buffer.from(early);
        for (const [[position, length], offset, byte] of changes) file[position + (offset % length)] = byte;
        let reads = 0;
        try {
          refused += readState((...range) => reader(reads++ < 100_000 ? file : Buffer.alloc(0))(...range)).unreadable
            .length;
        } catch (error) {
          expect(describeError(error)).not.toMatch(new RegExp(`${SECRET}|xxxxxxxx|call stack`));
          refused++;
        }
        expect(reads).toBeLessThan(100_000);
      }),
      { seed: 4656, numRuns: 1500 },
    );
    expect(refused).toBeGreaterThan(100);
  });
});
