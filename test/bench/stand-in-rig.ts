import { Api } from "../lab/http.ts";
import { openLab } from "../lab/lab.ts";
import { Fleet } from "./fleet.ts";
import { type Rig, rigAround, script } from "./rig.ts";
import { Rpc } from "./rpc.ts";

/** How many of its allocations can be changed. */
const CHANGEABLE = 50_000;

/** Does `work` on a stand-in for Nomad, for a size or a rate that the real one cannot reach. `real` gives it its answers. */
export async function onStandIn(real: Rig, nodes: number, jobs: number, work: (rig: Rig) => Promise<void>) {
  const lab = await openLab();
  const port = await lab.freePort();
  const standIn = await lab.host.start(script("stand-in.js", port, real.fleet.api.url, nodes, jobs), {
    ready: ({ stdout }) => stdout.includes("ready"),
  });
  const fleet = new Fleet(new Api(lab, `http://127.0.0.1:${port}`), new Rpc(""));
  fleet.report = (allocations) => fleet.api.put("/change", allocations);
  let addresses = 0;
  fleet.nextIp = () => `172.${16 + (++addresses >> 16)}.${(addresses >> 8) & 255}.${addresses & 255}`;
  for (let n = 0; n < CHANGEABLE; n++) {
    fleet.placed.push({ id: n.toString(16).padStart(8, "0"), job: `job-${Math.floor(n / nodes)}`, nodeId: "", ip: "" });
  }
  const rig = await rigAround(lab, fleet, standIn.pid);
  await work(rig).finally(() => lab.close());
}
