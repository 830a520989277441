import { deployments, readdress, steadily } from "./churn.ts";
import { cpuSeconds, type Rig, script } from "./rig.ts";

/** What watching costs Nomad. The same churn runs three times: with no watcher, with ours, and with the usual way. */
export async function measureLoad(rig: Rig, seconds: number) {
  const { fleet } = rig;
  async function nomadCpuUnderChurn() {
    const before = cpuSeconds(rig.nomadPid);
    await Promise.all([
      steadily(10, seconds, (n) => readdress(fleet, [fleet.placed[n % fleet.placed.length]])),
      deployments(fleet, seconds),
    ]);
    return cpuSeconds(rig.nomadPid) - before;
  }
  const alone = await nomadCpuUnderChurn();

  const serve = await rig.serve();
  const before = await serve.bytesFromNomad();
  const ours = { cpuSeconds: (await nomadCpuUnderChurn()) - alone, bytes: (await serve.bytesFromNomad()) - before };
  await serve.process.stop();

  const watcher = await rig.lab.host.start(script("baseline.js", "usual", fleet.api.url), {
    ready: ({ stdout }) => stdout.includes("ready"),
  });
  const usualCpu = (await nomadCpuUnderChurn()) - alone;
  await watcher.stop();
  return { alone, ours, usual: { cpuSeconds: usualCpu, bytes: Number(/bytes (\d+)/.exec(watcher.stdout)?.[1]) } };
}
