import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import {
  Api,
  describeWith,
  job,
  openLab,
  program,
  REPO,
  startNode,
  startNomad,
  startServe,
  task,
} from "../lab/index.ts";

const describe = await describeWith("nomad", "cni", "busybox", "prometheus");

describe("Prometheus, set up as in the manual", () => {
  let lab;
  beforeAll(async () => {
    lab = await openLab();
  });
  afterAll(() => lab?.close());

  test("scrapes a macvlan allocation at its own address, and a bridged one through the host's port", async () => {
    const nomad = await startNomad(lab);
    const machine = await lab.machine();
    await machine.run(["ip", "addr", "add", "10.10.255.1/16", "dev", "eth0"]);
    const recipe = /```yaml\n(scrape_configs:.*?)```/s.exec(readFileSync(join(REPO, "docs/recipes.md"), "utf8"))[1];
    const config = recipe.replace("/etc/prometheus/allocwatch-token", machine.write("token", "s3cret"));
    const [node] = await Promise.all([
      startNode(nomad),
      startServe(lab, { machine, port: 4656, env: { ...nomad.env, ALLOCWATCH_TOKEN: "s3cret" } }),
    ]);

    const root = join(node.machine.write("www/metrics", "orders_total 7\n"), "..");
    const tasks = [
      task("raw_exec", { command: await program("busybox"), args: ["httpd", "-f", "-p", "9100", "-h", root] }),
    ];
    const ports = { metrics: 9100, other: 81 };
    const [[direct], [bridged]] = await Promise.all([
      nomad.run(job("direct", { network: "cni/frontend", ports, tasks })),
      nomad.run(job("bridged", { network: "bridge", ports, tasks })),
    ]);
    const quick = `global: { scrape_interval: 1s }\n${config.replace("allocwatch.example", machine.address).replace("10s", "1s")}`;
    const prometheus = await machine.start([
      await program("prometheus"),
      `--config.file=${machine.write("prometheus.yml", quick)}`,
      `--storage.tsdb.path=${join(machine.directory, "tsdb")}`,
      `--web.listen-address=${machine.address}:9090`,
    ]);
    const api = new Api(lab, `http://${machine.address}:9090`);
    const series = await prometheus.until(async () => {
      const { result } = (await api.get("/api/v1/query?query=orders_total")).data;
      return result.length === 2 && result;
    });

    const [{ ip }] = await node.addresses(direct.ID);
    const { Value } = bridged.AllocatedResources.Shared.Ports.find(({ Label }) => Label === "metrics");
    expect(
      Object.fromEntries(series.map(({ metric, value }) => [metric.nomad_job, [metric.instance, value[1]]])),
    ).toEqual({
      direct: [`${ip}:9100`, "7"],
      bridged: [`${node.address}:${Value}`, "7"],
    });
    expect((await api.get("/api/v1/targets")).data.activeTargets).toHaveLength(2);
  });
});
