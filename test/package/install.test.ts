import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Api } from "../lab/http.ts";
import {
  describeWith,
  job,
  mockTask,
  openLab,
  service,
  startNode,
  startNomad,
  startRedis,
  until,
} from "../lab/index.ts";
import { REPO } from "../lab/programs.ts";

const describe = await describeWith("mock_driver", "redis-server", "git");

const CONSUMER = `
  import { type Allocation, watch } from "allocwatch";
  for await (const { allocations } of watch({ redis: process.argv[2], redisPrefix: process.argv[3] })) {
    const records: Allocation[] = [...allocations.values()];
    // @ts-expect-error This fails to compile if the types have decayed to any.
    records[0]?.noSuchField;
    console.log(records.flatMap(({ addresses }) => addresses.map(({ ip }) => ip)).join());
    break;
  }`;

describe("the package, installed outside the checkout", () => {
  let lab, nomad, redis, source, id;
  const inside = (directory, command, ...args) =>
    lab.host.run(["sh", "-c", `cd "$0" && ${command}`, directory, ...args], { npm_config_prefer_offline: "true" });

  beforeAll(async () => {
    lab = await openLab();
    [nomad, redis] = await Promise.all([startNomad(lab), startRedis(lab)]);
    await startNode(nomad);
    const Services = [service("db", "nomad", { AddressMode: "driver" })];
    [{ ID: id }] = await nomad.run(job("db", { tasks: [mockTask({ driver_ip: "10.1.2.3" }, { Services })] }));

    // A copy, so that the test sees the working tree and builds nothing in it.
    source = join(lab.directory, "source");
    const untracked = /\/(\.git|\.lab|build|dist|node_modules)$/;
    cpSync(REPO, source, { recursive: true, filter: (path) => !untracked.test(path) });
    const author = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false";
    await inside(source, `git init -q && git add -A && git ${author} commit -qm package`);
  });
  afterAll(() => lab?.close());

  async function installAndUse(name, spec) {
    const project = join(lab.directory, name);
    mkdirSync(project);
    writeFileSync(join(project, "package.json"), '{ "type": "module" }');
    // The newest light-my-request needs Node 22, which is why package.json pins one that fastify then shares.
    expect(await inside(project, 'npm install "$1" 2>&1', spec)).not.toContain("EBADENGINE");

    const listen = `127.0.0.1:${await lab.freePort()}`;
    const api = new Api(lab, `http://${listen}`);
    const argv = [join(project, "node_modules/.bin/allocwatch"), "serve", "--listen", listen, "--redis-prefix", name];
    await lab.host.start(argv, { env: { ...nomad.env, ...redis.env }, ready: () => api.text("/readyz") });
    expect(await until(() => api.text(`/v1/allocation/${id}/ip`))).toBe("10.1.2.3\n");
    const assets = [...(await api.text("/")).matchAll(/(?:src|href)="([\w/.]+\.(?:js|css))"/g)];
    expect(assets.length).toBeGreaterThan(1);
    for (const [, path] of assets) expect(await api.text(new URL(path, api.url).pathname)).not.toBe("");

    writeFileSync(join(project, "consumer.ts"), CONSUMER);
    const types = ["--types", "node", "--typeRoots", join(REPO, "node_modules/@types")];
    const tsc = [join(REPO, "node_modules/.bin/tsc"), "--strict", "--module", "nodenext", ...types, "consumer.ts"];
    await inside(project, '"$@"', ...tsc);
    expect(await inside(project, 'node consumer.js "$@"', redis.url, name)).toBe("10.1.2.3\n");
  }

  test("works from a git URL", () => installAndUse("git", `git+file://${source}`), 300_000);

  test("works from its tarball, which holds no source or test", async () => {
    await inside(source, 'ln -s "$1" . && npm pack', join(REPO, "node_modules"));
    const listing = await inside(source, "tar -tzf allocwatch-*.tgz");
    const top = new Set(
      listing
        .trim()
        .split("\n")
        .map((path) => path.split("/")[1]),
    );
    expect([...top].sort()).toEqual(["CHANGELOG.md", "LICENSE", "README.md", "deploy", "dist", "docs", "package.json"]);
    await installAndUse("tarball", join(source, (await inside(source, "ls allocwatch-*.tgz")).trim()));
  }, 300_000);
});
