import { setTimeout as sleep } from "node:timers/promises";
import { dockerTask, job, task } from "../lab/jobs.ts";
import { until } from "../lab/until.ts";

/** The count is of the whole namespace, which on the host's network has a history. */
const SYNS_RESENT = `awk '/^TcpExt/ { if (at) print $at; else while ($(++at) != "TCPSynRetrans"); }' /proc/net/netstat`;

/** A script that connects at once. It succeeds only if the kernel did not have to send the first packet again. */
export function firstConnection({ ip, port }, busybox = "/bin/busybox") {
  const resent = `$(${busybox} ${SYNS_RESENT})`;
  return `before=${resent}; ${busybox} nc -w 3 ${ip} ${port} -e ${busybox} true && [ ${resent} = $before ]`;
}

/** A batch job that runs a script once in each allocation, on `bridge`, `cni/NAME` or `docker/NAME`. */
export function batchJob(id, node, network, script, { count = 1, group = {} } = {}) {
  const [, dockerNetwork] = /^docker\/(.+)/.exec(network) ?? [];
  const config = { command: "/bin/sh", args: ["-c", script] };
  const where = dockerNetwork
    ? { tasks: [dockerTask({ ...config, network_mode: dockerNetwork })] }
    : { network, tasks: [task("raw_exec", config)] };
  const once = {
    Update: null,
    RestartPolicy: { Attempts: 0, Mode: "fail" },
    ReschedulePolicy: { Attempts: 0, Unlimited: false },
  };
  return job(id, { node: node.name, count, ...where, group: { ...once, ...group }, extra: { Type: "batch" } });
}

/** Submits a batch job, and gives its allocations once they have all ended. */
export async function runToEnd(nomad, spec, timeoutMs?) {
  await nomad.submit(spec);
  const ended = async () => {
    // Asking for hundreds of allocations without a rest would take the time that they need.
    await sleep(2 * spec.TaskGroups[0].Count);
    const all = await nomad.allocations(spec);
    const done = all.filter(({ ClientStatus }) => ["complete", "failed"].includes(ClientStatus));
    return done.length === spec.TaskGroups[0].Count && done;
  };
  return until(ended, `${spec.ID} to end`, timeoutMs);
}
