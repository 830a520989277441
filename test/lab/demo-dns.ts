import { digAt } from "../dns/dig.ts";
import { breakPage, shopJob } from "../dns/shop.ts";
import { ALLOCWATCH, type Allocwatch } from "./allocwatch.ts";
import { job } from "./jobs.ts";
import type { Node } from "./node.ts";
import type { Nomad } from "./nomad.ts";
import { until } from "./until.ts";

/** The demo's part about DNS. Gives a command to try. */
export async function findByName(nomad: Nomad, node: Node, serve: Allocwatch) {
  const { lab } = nomad;
  const port = await lab.freePort();
  const [, [sick]] = await Promise.all([
    nomad.run(job("peers", { network: "cni/frontend", count: 2 })),
    nomad.run(await shopJob(nomad, { id: "site" })),
    lab.host.start([...ALLOCWATCH, "dns", "--listen", `127.0.0.1:${port}`], {
      env: serve.env,
      ready: ({ log }) => log.includes("answering"),
    }),
  ]);
  const dig = await digAt(lab.host, `127.0.0.1:${port}`);
  const command = (...args: string[]) => `dig @127.0.0.1 -p ${port} +short ${args.join(" ")}`;
  async function show(count: number, ...args: string[]) {
    const answers = await until(async () => {
      const lines = await dig.short(...args);
      return lines.length === count && lines;
    });
    console.log([`$ ${command(...args)}`, ...answers].join("\n"));
  }

  console.log("\nThe job peers registers no service, and DNS finds it:");
  await show(2, "peers.default.job.nomad");
  console.log("\nThe job site has three instances, each with a check:");
  await show(3, "_http._tcp.site.default.job.nomad", "SRV");
  console.log(`\nThe check of ${sick.ID.slice(0, 8)} now fails:`);
  breakPage(node, sick.ID);
  await show(2, "_http._tcp.site.default.job.nomad", "SRV");
  await nomad.api.delete("/v1/job/site?purge=true&no_shutdown_delay=true");
  return [command("peers.default.job.nomad")];
}
