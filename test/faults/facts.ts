import type { Cluster } from "./cluster.ts";
import type { Fact } from "./history.ts";

/** A node whose server is cut off can lose a task's registration in Nomad for good. Consul's agents try again. */
const LOST_MS = 60_000;

/** Reads the live allocations from Nomad, Consul and the CNI plugin's log. Throws while any is starting or stopping. */
export async function readFacts({ nomad, consul, nodes, cniResults }: Cluster): Promise<Fact[]> {
  const stubs: Record<string, string>[] = await nomad.api.get("/v1/allocations?namespace=*&task_states=false");
  const live = stubs.filter(({ ClientStatus = "" }) => !["complete", "failed", "lost"].includes(ClientStatus));
  const moving = live.find(({ ClientStatus, DesiredStatus }) => ClientStatus !== "running" || DesiredStatus !== "run");
  if (moving) throw new Error(`${moving.ID} of ${moving.JobID} is ${moving.ClientStatus}/${moving.DesiredStatus}`);

  const catalogs = await Promise.all(
    nodes.map(({ name }) => consul.api.get(`/v1/catalog/node-services/consul-${name}`)),
  );
  const inConsul = catalogs.flatMap((catalog) => catalog.Services ?? []);
  const cni = cniResults();
  return Promise.all(
    live.map(async ({ ID: id = "", Namespace: namespace = "" }) => {
      const { Job, NodeID, ModifyIndex, TaskStates } = await nomad.allocation(id);
      const [{ Config, Services }] = Job.TaskGroups[0].Tasks;
      const inNomad = await nomad.api.get(`/v1/allocation/${id}/services?namespace=${namespace}`);
      const services = [
        ...inNomad.map((row) => `nomad ${row.ServiceName} ${row.Address} ${row.Tags}`),
        ...inConsul
          .filter((row) => row.ID.includes(id))
          .map((row) => `consul ${row.Service} ${row.Address} ${row.Tags}`),
      ];
      const lost = Services?.[0]?.Provider === "nomad" && Date.parse(TaskStates.main.StartedAt) < Date.now() - LOST_MS;
      if (services.length < (Services?.length ?? 0) && !lost) throw new Error(`${id} of ${Job.ID} has yet to register`);
      return {
        id,
        namespace,
        state: "running",
        nodeAddress: nodes.find((node) => node.id === NodeID)?.address ?? "",
        ips: Config.driver_ip ? [Config.driver_ip] : (cni.get(id)?.at(-1) ?? []),
        services,
        version: ModifyIndex,
        run: TaskStates.main.StartedAt,
      };
    }),
  );
}
