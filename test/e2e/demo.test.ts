import { existsSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { describeWith, eventually, openLab, REPO, run, TSX } from "../lab/index.ts";

const describe = await describeWith("mock_driver", "redis-server", "redis-cli", "curl");
const describeAsRoot = await describeWith("mock_driver", "redis-server", "curl", "cni", "containers", "nft");

/** Turns root into `nobody`, who keeps only the right to read, since the checkout may be private. */
const AS_NOBODY =
  "setpriv --reuid=65534 --regid=65534 --clear-groups --securebits=+no_setuid_fixup --inh-caps=+dac_read_search --ambient-caps=+dac_read_search";
const AS_USER = process.getuid?.() === 0 ? AS_NOBODY.split(" ") : [];

let lab;
beforeAll(async () => {
  lab = await openLab();
});
afterAll(() => lab?.close());

async function startDemo(prefix = []) {
  const argv = [...prefix, ...TSX, join(REPO, "test/lab/demo.ts"), String(await lab.freePort())];
  const demo = await lab.host.start(argv, { ready: ({ stdout }) => /no policy|Ctrl-C/.test(stdout) });
  const prints = (pattern) => demo.until(() => pattern.exec(demo.stdout), `it to print ${pattern}`);
  await prints(/Ctrl-C/);
  const tryCommand = async (pattern) => run(["sh", "-c", (await prints(pattern))[0]]);
  return { demo, prints, tryCommand };
}

async function processes() {
  const rows = (await run(["ps", "-axww", "-o", "pid=,ppid=,stat=,args="])).trim().split("\n");
  return rows
    .map((row) => row.trim().split(/\s+/))
    .filter(([, , state]) => !state.startsWith("Z"))
    .map(([pid, parent, , ...args]) => ({ pid, parent, args: args.join(" ") }));
}

/** Notes all that the demo has made, and gives a function that lists what of it remains. */
async function footprint(demo) {
  const all = await processes();
  const family = all.filter(({ pid }) => pid === String(demo.pid));
  for (const { pid } of family) family.push(...all.filter(({ parent }) => parent === pid));
  const directory = /janitor\.js (\S+)/.exec(family.map(({ args }) => args).join("\n"))[1];

  // By its number too, since another lab may take the name at once.
  const slot = /198\.18\.(\d+)/.exec(demo.stdout)?.[1];
  const link = () =>
    existsSync(`/sys/class/net/awlab${slot}`) ? readFileSync(`/sys/class/net/awlab${slot}/ifindex`, "utf8") : "";
  const ownLink = link();
  const cgroups = await run(["sh", "-c", `find /sys/fs/cgroup -name '${basename(directory)}-*' -prune; true`]);
  const paths = [directory, ...cgroups.split("\n").filter(Boolean)];

  return async () => ({
    processes: (await processes()).filter((each) =>
      family.some(({ pid, args }) => pid === each.pid && args === each.args),
    ),
    paths: paths.filter((path) => existsSync(path)),
    link: ownLink !== "" && link() === ownLink,
  });
}
const NOTHING = { processes: [], paths: [], link: false };

describeAsRoot("the demo as root", () => {
  test("guards a database, answers dig, prints real addresses and commands that work, and cleans up on Ctrl-C", async () => {
    const { demo, prints, tryCommand } = await startDemo();
    const [before, after] = demo.stdout.split("$ allocwatch policy apply");
    expect(before).toMatch(/billing connects.*it gets in\ncrawler connects.*it gets in/);
    expect(after).toMatch(/In force on .*\nbilling connects.*it gets in\ncrawler connects.*no answer/);
    expect(after).toMatch(/^allowed: default\/billing.*\n.*\n.*the rule on line 3 of default\/db allows it$/m);
    expect(after).toMatch(/^denied: default\/crawler.*\n.*\n.*no rule of default\/db allows it$/m);
    expect(after).toMatch(/default\/crawler\.web\[0\] .* default\/db\.web\[0\] +5432\/tcp +\d+ +ingress +dropped/);

    // The changes that are printed last name allocations too.
    const [, noService, healthy, sick, failing] = after
      .split(/The job peers|The job site|The check of (\w+)|Jobs that come and go/)
      .filter(Boolean);
    expect(noService.match(/^10\.10\.\S+$/gm)).toHaveLength(2);
    expect(healthy.match(/\.alloc\.nomad/g)).toHaveLength(3);
    expect(failing.match(/\.alloc\.nomad/g)).toHaveLength(2);
    expect([healthy.includes(sick), failing.includes(sick)]).toEqual([true, false]);

    const [, ip] = await prints(/shop\.web\[0\] +running +\+?(10\.10\.\S+)/);
    await prints(/cache\.web\[0\] +running +\+?10\.60\.0\.\d+ \(agent\)/);
    await prints(/vm\.web\[0\] +running +\+?10\.70\.0\.7 \(agent\)/);
    await prints(new RegExp(` -${ip}$`, "m"));
    expect(demo.stdout).not.toContain("Left out");
    expect(await tryCommand(/curl .*\/v1\/allocations$/m)).toContain('"region":"global"');
    expect(await tryCommand(/curl .*\/v1\/client\/allocations\/net$/m)).toContain('"probes"');

    const remains = await footprint(demo);
    expect(await remains()).toMatchObject({
      link: true,
      paths: expect.arrayContaining([expect.stringContaining("cgroup")]),
    });
    expect(await demo.stop("SIGINT")).toBe(0);
    expect(await remains()).toEqual(NOTHING);
  });
});

describe("the demo without root", () => {
  test("runs what it can, says what it left out, and leaves nothing even when killed", async () => {
    const { demo, prints } = await startDemo(AS_USER);
    await prints(/Left out: job shop.* root/);
    await prints(/vm\.web\[0\] +running +\+?10\.70\.0\.7 \(agent\)/);
    await prints(/report\.web\[0\] +running +host 127\.0\.0\.1 http=\d+/);
    const [subscribe] = await prints(/\S*redis-cli .*/);
    await lab.host.start(subscribe.split(" "), { ready: ({ stdout }) => stdout.includes('"prevIndex"') });

    const remains = await footprint(demo);
    expect((await remains()).processes.map(({ args }) => args)).toContain("/bin/sleep 86400");
    await demo.kill();
    await eventually(async () => expect(await remains()).toEqual(NOTHING));
  });
});
