import { afterAll, beforeAll, expect, test } from "vitest";
import { commandLine } from "../cli/cli.ts";
import { gone, jobAt, published } from "../client/rig.ts";
import { describeWith, openLab, startNode, startNomad, startRedis, startServe, until } from "../lab/index.ts";

const describe = await describeWith("mock_driver", "redis-server");

const IP = "10.0.10.7";
const JOBS = ["first", '=second,"b"', "third"];

describe("an address that three jobs held in turn, with a reset, a takeover and the log's end in between", () => {
  let lab, nomad, serve, cli, vacant, unwatched;
  const held = [];

  beforeAll(async () => {
    lab = await openLab();
    let redis;
    [nomad, redis] = await Promise.all([startNomad(lab), startRedis(lab)]);
    const admin = redis.connect();
    const start = async () => startServe(lab, { env: { ...nomad.env, ...redis.env }, args: ["--retention", "1s"] });
    [cli] = await Promise.all([commandLine(lab), startNode(nomad)]);
    serve = await start();

    const history = () => serve.api.get(`/v1/history?ip=${IP}`);
    /** A time that is watched, and that lies a whole second after any change, since logs drop the fraction. */
    async function quietMoment() {
      await until(async () => (await history()).gaps.every(({ to }) => to !== null));
      const moment = new Date(Math.ceil(Date.now() / 1000) * 1000);
      await until(
        async () => Date.parse(await admin.hget("{allocwatch}:meta", "checkedAt")) > moment.getTime() + 1_000,
      );
      return moment;
    }
    async function hold(name) {
      const [{ ID }] = await nomad.run(jobAt(name, IP));
      await published(serve, ID, IP);
      held.push({ ID, at: await quietMoment() });
      await nomad.purge({ ID: name });
      await gone(serve, ID);
    }

    await hold(JOBS[0]);
    vacant = await quietMoment();
    await admin.del("{allocwatch}:meta");
    await until(() => admin.exists("{allocwatch}:meta"), "the reset");
    await hold(JOBS[1]);
    await serve.process.kill();
    unwatched = new Date();
    await admin.del("{allocwatch}:lease");
    serve = await start();
    await hold(JOBS[2]);
    await until(async () => (await serve.api.fetch(`/v1/allocations?at=${held[2].at.toISOString()}`)).status === 410);
  }, 240_000);
  afterAll(() => lab?.close());

  const run = (...args) => cli.run(args, { ...serve.env, TZ: "UTC" });

  test("who names the holder of each moment, however the log wrote the address and the time", async () => {
    const [, day, month, year, clock] = held[2].at.toUTCString().split(" ");
    const answers = await Promise.all([
      run("who", IP, "--at", held[0].at.toISOString()),
      run("who", `::ffff:${IP}`, "--at", String(held[1].at.getTime() / 1000)),
      run("who", `${IP}:51234`, "--at", `[${day}/${month}/${year}:${clock} +0000]`),
    ]);
    for (const [n, { code, stdout }] of answers.entries()) {
      const [, ...rows] = stdout.trim().split("\n");
      expect([code, rows.map((row) => row.slice(0, 8))]).toEqual([0, [held[n].ID.slice(0, 8)]]);
    }
    const json = JSON.parse((await run("who", IP, "--json", "--at", `${month} ${day} ${clock}`)).stdout);
    expect(json).toMatchObject({ stale: false, allocations: [{ id: held[2].ID, addresses: [{ ip: IP }] }] });
  });

  test("who names the holder at the second that the history shows as its start", async () => {
    const { holdings } = await serve.api.get(`/v1/history?allocation=${held[0].ID}`);
    const second = `${holdings[0].from.slice(0, 19)}Z`;
    for (const args of [["who", IP], ["history"]]) {
      expect((await run(...args, "--at", second)).stdout).toContain(held[0].ID.slice(0, 8));
    }
  });

  test("who says nobody only for a time that was watched", async () => {
    const answers = await Promise.all(
      [vacant.toISOString(), unwatched.toISOString(), "30d"].map((at) => run("who", IP, "--at", at)),
    );
    expect(answers).toMatchObject([
      { code: 3, stdout: "" },
      { code: 4, stdout: "", stderr: expect.stringContaining("Nomad was not being watched") },
      { code: 4, stdout: "", stderr: expect.stringContaining("reaches back only to") },
    ]);
  });

  test("history lists them by range, job, node and time, as text, JSON and CSV", async () => {
    const [range, ofJob, ofNode, csv, none] = await Promise.all([
      run("history", "10.0.10.0/24", "--json"),
      run("history", "--job", "th*"),
      run("history", "--node", "*", "--from", vacant.toISOString(), "--to", unwatched.toISOString(), "--json"),
      run("history", IP, "--csv"),
      run("history", IP, "--at", vacant.toISOString()),
    ]);
    const jobsIn = ({ stdout }) => JSON.parse(stdout).holdings.map(({ allocation }) => allocation.job);
    expect([jobsIn(range), jobsIn(ofNode)]).toEqual([JOBS, [JOBS[1]]]);
    expect(ofJob.stdout).toMatch(/^ID .*\n\w{8} +default +third.web\[0\] .*Z +10.0.10.7\n$/);
    const { from, to } = JSON.parse(range.stdout).holdings[1];
    expect(csv.stdout.split("\n")[2]).toContain(
      `${IP},cluster,false,${from},${to},${held[1].ID},"'=second,""b"".web[0]",default,"'=second,""b""",,web,`,
    );
    expect(none).toMatchObject({ code: 3, stdout: "" });
  });

  test.each([
    [["who", IP, "--at", "01/02/2026 03:12"], "the day or the month first"],
    [["who", IP, "--at", "2999-01-01 03:12"], "is in the future"],
    [["who", "010.0.10.7"], "leading zeros"],
    [["history", "--from", "1h", "--to", "2h"], "--from is later than --to"],
    [["history", "--allocation", "123"], "4 or more"],
  ])("%j exits with 2 and names the cause", async (args, cause) => {
    expect(await run(...args)).toMatchObject({ code: 2, stdout: "", stderr: expect.stringContaining(cause) });
  });

  test("the route pages, and refuses what it cannot answer", async () => {
    const first = await serve.api.get("/v1/history?order=newest&limit=2");
    const second = await serve.api.get(`/v1/history?order=newest&limit=2&after=${first.next}`);
    expect([...first.holdings, ...second.holdings].map(({ allocation }) => allocation.job)).toEqual(JOBS.toReversed());
    expect(second.next).toBeNull();
    expect((await serve.api.get(`/v1/history?allocation=${held[0].ID}`)).holdings).toHaveLength(1);
    for (const query of ["service=www", "from=2026-01-31T03:12:00", "limit=5001", "after=x", "ip=10.0.0.256"]) {
      expect([query, (await serve.api.fetch(`/v1/history?${query}`)).status]).toEqual([query, 400]);
    }
  });

  /** Runs a job with this address for a moment, and gives its ID and a time at which it had it. */
  async function briefly(alone, name, ip) {
    const [{ ID }] = await nomad.run(jobAt(name, ip));
    await published(alone, ID, ip);
    const at = new Date().toISOString();
    await nomad.purge({ ID: name });
    await gone(alone, ID);
    return { ID, at };
  }

  test("without Redis, the README's command keeps the history through kill -9", async () => {
    const alone = await startServe(lab, { argv: cli.argv, env: nomad.env });
    const { ID, at } = await briefly(alone, "kept", "10.0.11.1");
    const file = `grep -rh '"toMs":[0-9].*}$' ${alone.process.options.env.XDG_STATE_HOME}/allocwatch`;
    await until(async () => (await lab.host.run(["sh", "-c", file])).includes(ID));
    await alone.process.restart("SIGKILL");
    expect(await cli.run(["who", "10.0.11.1", "--at", at], alone.env)).toMatchObject({
      stdout: expect.stringContaining(ID.slice(0, 8)),
    });
    expect(await alone.api.get("/v1/status")).not.toHaveProperty("historyProblem");
    await alone.process.stop();
  });

  test("a disk that is full, and then read-only, stops no change and leaves a gap", async ({ skip }) => {
    skip(!lab.isolated, "mounting takes root");
    const machine = await lab.machine();
    const disk = `${machine.directory}/disk`;
    const sh = (script) => machine.run(["sh", "-c", script]);
    await sh(`mkdir ${disk} && mount -t tmpfs -o size=256k tmpfs ${disk}`);
    const alone = await startServe(lab, { argv: cli.argv, machine, env: nomad.env, args: ["--data-dir", disk] });
    const problem = async () => (await alone.api.get("/v1/status")).historyProblem ?? "";
    const who = (ip, { at }) => cli.run(["who", ip, "--at", at], alone.env);
    const saved = await briefly(alone, "saved", "10.0.11.2");

    // Only the rest of the file's last page is left.
    await sh(`cat /dev/zero > ${disk}/filler; true`);
    await until(async () => {
      await briefly(alone, lab.uniqueName("filling"), "10.0.11.3");
      return (await problem()).includes("ENOSPC");
    });
    const unsaved = await briefly(alone, "unsaved", "10.0.11.4");
    expect(await who("10.0.11.4", unsaved)).toMatchObject({ code: 0 });
    const doctor = await cli.run(["doctor"], { ...nomad.env, ...alone.env });
    expect(doctor.stdout).toMatch(/warn +history +the history cannot be saved.*\n.*--data-dir/);

    await alone.process.kill();
    await sh(`rm ${disk}/filler && mount -o remount,ro ${disk}`);
    await alone.process.start();
    await until(async () => (await problem()).includes("EROFS"));
    expect(await who("10.0.11.2", saved)).toMatchObject({ code: 0 });
    expect(await who("10.0.11.4", unsaved)).toMatchObject({ code: 4 });
    await sh(`mount -o remount,rw ${disk}`);
    await until(async () => (await problem()) === "");
    await alone.process.stop();
  });
});
