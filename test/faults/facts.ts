import type { Cluster } from "./cluster.ts";
import type { Fact } from "./history.ts";

/** Reads the live allocations from Nomad, Consul and the CNI plugin's log. Throws while any is starting or stopping. */
export async function readFacts({ nomad, consul, nodes, cniResults }: Cluster): Promise<Fact[]> {
  // An evaluation that a broken server had taken is handed out again only after a minute.
  const evaluations: Record<string, string>[] = await nomad.api.get("/v1/evaluations?namespace=*&status=pending");
  const due = evaluations.find(({ WaitUntil }) => !(Date.parse(WaitUntil) > Date.now()));
  if (due) throw new Error(`Nomad has yet to evaluate ${due.JobID}`);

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
      if (services.length < (Services?.length ?? 0)) throw new Error(`${id} of ${Job.ID} has yet to register`);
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
