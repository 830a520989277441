import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLine, commandLineOn } from "../cli/cli.ts";
import {
  AGENT_URL,
  describeWith,
  eventually,
  job,
  nomadAtLeast,
  openLab,
  program,
  REPO,
  startAgent,
  startNode,
  startNomad,
  startServe,
  task,
  until,
} from "../lab/index.ts";

const describe = await describeWith("nomad", "cni", "nft", "busybox", "curl");
const RULESET = join(REPO, "deploy/examples/database.nft");
const SET = ["--set", "api=namespace=default&job=api"];
/** curl's exit code for a refused connection. */
const REFUSED = 7;
const needsDualStack = async (skip) => skip(!(await nomadAtLeast("1.9")), "this Nomad keeps only one of two addresses");

describe("allocwatch nft", () => {
  let lab, nomad, node, serve, cli, database, keeper;
  const nft = (...args) => node.machine.run(["nft", ...args]);
  const elements = async (set, table = "allocwatch") =>
    JSON.parse(await nft("-j", "list", "set", "inet", table, set)).nftables[1].set.elem ?? [];
  const run = async (id, network, options = {}) => {
    const [{ ID }] = await nomad.run(job(id, { network, ...options }));
    return { ID, ips: (await node.addresses(ID)).map(({ ip }) => ip), enter: await node.enter(ID) };
  };
  /** 0 if a request from inside the allocation is answered. */
  const connect = ({ enter }, ip) =>
    node.machine.run([...enter, "curl", "-s", `http://${ip.includes(":") ? `[${ip}]` : ip}:5432/`]).then(
      () => 0,
      ({ code }) => code,
    );

  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab);
    // On the node, so that it stays within reach of an allocation's namespace through the node's bridge.
    node = await startNode(nomad);
    serve = await startServe(lab, { env: nomad.env, machine: node.machine });
    cli = await commandLine(lab, { ...serve.env, ALLOCWATCH_RECHECK: "200ms" }, node.machine);
    database = {
      tasks: [
        task("raw_exec", { command: await program("busybox"), args: ["httpd", "-f", "-p", "5432", "-h", "local"] }),
      ],
    };
  });
  afterAll(() => lab?.close());

  test("lets one job reach the database and no other, until that job stops", async () => {
    await node.machine.run(["sh", "-c", "echo 1 > /proc/sys/net/bridge/bridge-nf-call-iptables"]);
    const db = await run("db", "bridge", database);
    const [api, intruder] = await Promise.all([run("api", "bridge"), run("intruder", "bridge")]);
    await until(async () => (await connect(intruder, db.ips[0])) === 0, "the database to listen");
    await until(() => serve.api.text(`/v1/allocation/${api.ID}/ip`));
    // The recipe's three steps. The job that is allowed is refused at none of them.
    expect(await cli.run(["nft", ...SET, "--node", node.name, "--once"])).toMatchObject({ code: 0 });
    await nft("-f", RULESET);
    expect(await connect(api, db.ips[0])).toBe(0);
    expect(await connect(intruder, db.ips[0])).toBe(REFUSED);
    keeper = await cli.start(["nft", ...SET, "--node", node.name]);

    // Whoever has the address next must not inherit the right.
    await nomad.stop({ ID: "api" });
    await keeper.until(async () => (await elements("api_v4")).length === 0);
    await node.machine.run([...intruder.enter, "ip", "addr", "add", `${api.ips[0]}/32`, "dev", "eth0"]);
    const asApi = [...intruder.enter, "curl", "-s", "--interface", api.ips[0], `http://${db.ips[0]}:5432/`];
    await expect(node.machine.run(asApi)).rejects.toMatchObject({ code: REFUSED });
  });

  test("cannot guard a macvlan from the host, but can from the database's own namespace, in both families", async ({
    skip,
  }) => {
    await needsDualStack(skip);
    const [db, api, intruder] = await Promise.all([
      run("db2", "cni/dual", database),
      run("api", "cni/dual"),
      run("intruder2", "cni/dual"),
    ]);
    expect(db.ips).toHaveLength(2);
    for (const ip of db.ips)
      await until(async () => (await connect(intruder, ip)) === 0, "the host's rules to be bypassed");

    // The service is reached over a second interface, since a macvlan cannot talk to its own host.
    await node.machine.run([
      "sh",
      "-ec",
      `
      ip link add manage type veth peer name manage netns ${db.ID}; ip link set manage up; ip route add 192.0.2.2 dev manage
      ${db.enter.join(" ")} sh -ec 'ip addr add 192.0.2.2/32 dev manage; ip link set manage up; ip route add ${node.address} dev manage'`,
    ]);
    await node.machine.run([...db.enter, "nft", "-f", RULESET]);
    const sidecar = await node.machine.start([...db.enter, ...cli.argv, "nft", ...SET], { env: serve.env });
    for (const ip of db.ips) {
      await sidecar.until(async () => (await connect(api, ip)) === 0);
      expect(await connect(intruder, ip)).toBe(REFUSED);
    }
    await sidecar.stop();
  });

  test("writes once for a change to several sets, not at all for no change, and warns of what it leaves out", async ({
    skip,
  }) => {
    await needsDualStack(skip);
    await keeper.stop();
    const monitor = await node.machine.start(["stdbuf", "-oL", "nft", "monitor"]);
    let marks = 0;
    /** The transactions on our table so far. A marker shows that the monitor has caught up. */
    const writes = async () => {
      const mark = `mark${++marks}`;
      await monitor.until(async () => {
        await nft(`add table ip ${mark}; delete table ip ${mark}`);
        return monitor.stdout.includes(mark);
      });
      return monitor.stdout.split("# new generation").filter((part) => part.includes("inet counter")).length;
    };
    await writes();
    // The table's name is a keyword of nft's, and the selector would be a command.
    const args = [
      "nft",
      "--table",
      "counter",
      "--set",
      "one=namespace=default&job=new*&job=} ; flush ruleset",
      "--set",
      "two=namespace=default&job=new",
    ];
    const first = await cli.start(args);
    await first.until(() => first.log.includes("two_v6: created"));
    expect(await writes()).toBe(1);

    const [{ ips }] = await Promise.all([
      run("new", "cni/dual"),
      nomad.run(job("new-host")),
      run("new-bridge", "bridge"),
    ]);
    await first.until(() =>
      [`two_v6: +${ips[1]}`, "host networking", "give --node instead"].every((text) => first.log.includes(text)),
    );
    await first.stop();
    const dry = await cli.run([...args, "--dry-run"]);
    expect(dry.stdout).toBe(`one_v4: ${ips[0]}\none_v6: ${ips[1]}\ntwo_v4: ${ips[0]}\ntwo_v6: ${ips[1]}\n`);
    expect(dry.stderr).toContain("warning: one leaves out new-host.web[0]");
    // The same sets, from the variable.
    const second = await cli.start(args.slice(0, 3), { ALLOCWATCH_SET: `${args[4]} ${args[6]}` });
    await second.until(() => second.log.includes("host networking"));
    await second.stop();
    expect(await writes()).toBe(2);
    expect(monitor.stdout).not.toMatch(/^(flush|delete) \w+ inet counter/m);
    await monitor.stop();
  });

  test("leaves a set with auto-merge alone, and takes one address out of its range", async () => {
    await nft("add table inet merged; add set inet merged many_v4 { type ipv4_addr; flags interval; auto-merge; }");
    const many = (count) => nomad.run(job("many", { network: "cni/frontend", count }));
    await many(3);
    const merging = await cli.start(["nft", "--table", "merged", "--set", "many=namespace=default&job=many"]);
    const merged = () => nft("list", "set", "inet", "merged", "many_v4");
    await merging.until(async () => /\.2-10\.10\.\d+\.4 }/.test(await merged()));
    // Repairing the other set shows that a recheck has run.
    await nft("add element inet merged many_v6 { fd00::1 }");
    await merging.until(() => merging.log.includes("repaired many_v6"));
    expect(merging.log).not.toContain("repaired many_v4");

    const left = await Promise.all((await many(1)).map(({ ID }) => node.addresses(ID)));
    await eventually(async () => expect(await elements("many_v4", "merged")).toEqual([left[0][0].ip]));
    await merging.stop();
  });

  test("warns of a set that matches nothing, with the likely fix, and refuses a meta key that is not published", async () => {
    const comma = await cli.run(["nft", "--set", "web=namespace=default,job=api", "--dry-run"]);
    expect(comma.stderr).toMatch(/nothing matches --set web: .*namespace=default&job=api/);
    const typo = await cli.run(["nft", "--table", "typo", "--set", "web=namespace=defualt", "--once"]);
    expect(typo.stdout + typo.stderr).toContain("Did you mean namespace=default?");
    const meta = await cli.run(["nft", ...SET, "--set", "web=namespace=default&meta.role=web"]);
    expect(meta).toMatchObject({ code: 2, stderr: expect.stringContaining("meta.role is not published") });
  });

  test("on a machine outside Nomad, admits a job on bridge at its node's address, also after it has moved", async () => {
    const [second, outside] = await Promise.all([startNode(nomad), lab.machine()]);
    const env = { ...nomad.env, ALLOCWATCH_TOKEN: "s3cret:too" };
    const [guarded] = await Promise.all([
      startServe(lab, { env, machine: outside }),
      outside.start([await program("busybox"), "httpd", "-f", "-p", "5432", "-h", outside.directory]),
    ]);
    const there = commandLineOn(outside, cli.argv, { ...guarded.env, ALLOCWATCH_TOKEN: env.ALLOCWATCH_TOKEN });
    const set = ["nft", "--set", "api=namespace=default&job=roamer"];
    const url = `${guarded.url}/v1/addresses?namespace=default&job=roamer`;
    // As an appliance asks: first with no password, and then in the way that the answer offers.
    const poll = (more, password = env.ALLOCWATCH_TOKEN) =>
      outside.run(["curl", "-s", "--anyauth", "-u", `firewall:${password}`, url + more]);
    const place = async (id, on) => {
      const [{ ID }] = await nomad.run(job(id, { network: "bridge", node: on.name }));
      const curl = [...(await on.enter(ID)), "curl", "-s", `http://${outside.address}:5432/`];
      return () =>
        on.machine.run(curl).then(
          () => 0,
          ({ code }) => code,
        );
    };

    // A node that runs nothing is a node all the same.
    expect(await there.run([...set, "--node", second.name, "--dry-run"])).toMatchObject({ code: 0 });
    const typo = await there.run([...set, "--node", `${second.name}.example.com`]);
    expect(typo).toMatchObject({ code: 2, stderr: expect.stringContaining(`Did you mean --node ${second.name}?`) });

    const [before, staysOnFirst, staysOnSecond] = await Promise.all([
      place("roamer", node),
      place("stays-1", node),
      place("stays-2", second),
    ]);
    await eventually(async () => expect((await poll("&shared=true")).trim()).toBe(node.address));
    expect(JSON.parse(await poll("")).error).toMatchObject({
      code: "shared",
      message: expect.stringContaining("roamer.web[0]"),
    });
    expect(await poll("&shared=true", "wrong")).toContain("the token was refused");
    for (const mode of [["--once"], ["--dry-run"], []]) {
      expect(await there.run([...set, ...mode])).toMatchObject({
        code: 2,
        stderr: expect.stringMatching(/left out.*roamer.*--shared/),
      });
    }

    expect(await there.run([...set, "--shared", "--once"])).toMatchObject({ code: 0 });
    await outside.run(["nft", "-f", RULESET]);
    expect([await before(), await staysOnSecond()]).toEqual([0, REFUSED]);
    const following = await there.start([...set, "--shared"]);

    const after = await place("roamer", second);
    await following.until(async () => (await after()) === 0 && (await staysOnFirst()) === REFUSED);
    expect((await poll("&shared=true")).trim()).toBe(second.address);
    await nomad.api.put(`/v1/node/${second.id}/eligibility`, { Eligibility: "ineligible" });
    await Promise.all([following.stop(), guarded.process.stop()]);
  });

  test("leaves out a node's bridge addresses once another node has its name, though that one runs nothing", async () => {
    const args = ["nft", "--table", "twins", "--set", "db=namespace=default&job=db", "--node", node.name];
    const byName = await cli.start(args);
    await eventually(async () => expect(await elements("db_v4", "twins")).toHaveLength(1));
    const twin = await startNode(nomad, { config: `name = "${node.name}"` });
    await nomad.api.put(`/v1/node/${twin.id}/eligibility`, { Eligibility: "ineligible" });
    await eventually(async () => expect(await elements("db_v4", "twins")).toEqual([]));
    expect(byName.log).toContain("several nodes have the name");
    expect((await cli.run([...args, "--dry-run"])).stdout).toBe("db_v4:\ndb_v6:\n");
    await byName.stop();
  });

  test("keeps the sets through an outage and a restart, and repairs them even then", async ({ skip }) => {
    await needsDualStack(skip);
    await keeper.start();
    const [{ ID }] = (await nomad.allocations({ ID: "api" })).filter(({ ClientStatus }) => ClientStatus === "running");
    const [v4, v6] = (await node.addresses(ID)).map(({ ip }) => ip);
    const sets = async () => [await elements("api_v4"), await elements("api_v6")];
    await nft("flush ruleset");
    await eventually(async () => expect(await sets()).toEqual([[v4], [v6]]));

    await serve.process.kill();
    await keeper.until(() => keeper.log.includes("stale"));
    expect(await sets()).toEqual([[v4], [v6]]);
    await nft("flush set inet allocwatch api_v6; add element inet allocwatch api_v4 { 192.0.2.66 }");
    await eventually(async () => expect(await sets()).toEqual([[v4], [v6]]));

    expect(await keeper.stop()).toBe(0);
    const fresh = await cli.start(["nft", ...SET]);
    await fresh.until(() => fresh.log.includes("trying again"));
    await fresh.stop();
    await nft("-f", RULESET);
    expect(await sets()).toEqual([[v4], [v6]]);
  });

  test("keeps an address that only an agent knew, when the service loses its disk and the command restarts while it is down", async () => {
    const args = ["--agent-url", AGENT_URL];
    const [agent, asking] = await Promise.all([
      startAgent(node, { argv: cli.argv }),
      startServe(lab, { argv: cli.argv, args, env: nomad.env, machine: node.machine }),
    ]);
    const [stays, ends] = await Promise.all([run("multi-stays", "cni/multi"), run("multi-ends", "cni/multi")]);
    const start = () => cli.start(["nft", "--table", "kept", "--set", "all=namespace=default&job=multi-*"], asking.env);
    const holds = (...allocations) =>
      eventually(async () => {
        const held = [...(await elements("all_v4", "kept")), ...(await elements("all_v6", "kept"))];
        expect(held.sort()).toEqual(allocations.flatMap(({ ips }) => ips).sort());
      });
    const first = await start();
    await holds(stays, ends);

    await agent.process.kill();
    await asking.process.kill();
    await node.machine.run(["rm", "-r", asking.process.options.env.XDG_STATE_HOME]);
    await asking.process.start();
    const addressesOf = async ({ ID }) => (await asking.api.get(`/v1/allocation/${ID}`)).allocation.addresses;
    expect((await addressesOf(stays)).length).toBeLessThan(stays.ips.length);
    await nomad.stop({ ID: "multi-ends" });
    await holds(stays);
    await first.stop();

    await nft("add element inet kept all_v4 { 192.0.2.66 }");
    const second = await start();
    await second.until(() => second.log.includes("all_v4 keeps"));
    await holds(stays, { ips: ["192.0.2.66"] });
    await agent.process.start();
    await holds(stays);
    for (const ip of stays.ips) expect(first.log + second.log).not.toMatch(new RegExp(`-${ip}\\b`));
    await Promise.all([second.stop(), agent.process.stop(), asking.process.stop()]);
  });

  test("says at once that it lacks the right to use nft", async () => {
    const dropped = node.machine.run(["setpriv", "--bounding-set=-net_admin", ...cli.argv, "nft", ...SET], serve.env);
    await expect(dropped).rejects.toMatchObject({ code: 1, stderr: expect.stringContaining("CAP_NET_ADMIN") });
  });
});
