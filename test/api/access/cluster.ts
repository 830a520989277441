import { join } from "node:path";
import { published } from "../../client/rig.ts";
import { job, mockTask, service, startNode, startNomad, startRedis, startServe, until } from "../../lab/index.ts";
import { REPORT } from "../../policy/samples.ts";
import { nomadToken } from "../../security/cluster.ts";

export const SERVICE_TOKEN = "the-service-s-own-token";
export const AGENT_TOKEN = "the-agents-token";
export const SHARED_IP = "10.50.0.9";
export const reading = (...namespaces) =>
  namespaces.map((name) => `namespace "${name}" { policy = "read" }`).join("\n");

/** A task with a driver's address, whose identity is in a file that the test can read. */
const withIdentity = (id, ip, namespace) =>
  job(id, {
    namespace,
    ports: { http: 80 },
    extra: { Meta: { role: `${id}-role` } },
    tasks: [
      mockTask(
        { driver_ip: ip },
        {
          Identity: { File: true },
          Services: [
            service(`${id}-service`, "nomad", { AddressMode: "driver", PortLabel: "http", Tags: [`${id}-tag`] }),
          ],
        },
      ),
    ],
  });

/** A cluster that teams share. All that belongs to the namespace `hush` has `hush` in its name. */
export async function startShared(lab) {
  // Tasks must be able to reach the service, so it is not on the host's loopback.
  const machine = await lab.machine();
  const [nomad, redis] = await Promise.all([
    startNomad(lab, { acl: true, config: `acl { token_min_expiration_ttl = "1s" }` }),
    startRedis(lab, { machine }),
  ]);
  for (const name of ["team-a", "team-b", "hush"]) await nomad.createNamespace(name);
  // Beyond the shipped policy, it needs the policies' Variables.
  const own = await nomadToken(
    nomad,
    `namespace "*" {
       capabilities = ["read-job", "list-jobs"]
       variables {
         path "allocwatch/policies/*" { capabilities = ["list", "read"] }
       }
     }
     node { policy = "read" }`,
  );
  const [node, serve] = await Promise.all([
    startNode(nomad),
    startServe(lab, {
      machine,
      env: {
        ...nomad.env,
        ...redis.env,
        NOMAD_TOKEN: own.secret,
        ALLOCWATCH_TOKEN: SERVICE_TOKEN,
        ALLOCWATCH_AGENT_TOKEN: AGENT_TOKEN,
      },
      // The tests report once in place of an agent, and its silence after that must not make their answers stale.
      args: ["--accept-nomad-tokens", "--policies", "--enforcer-timeout=10m", "--meta", "role", "--log-level", "debug"],
    }),
  ]);

  async function run(id, ip, namespace) {
    const [{ ID }] = await nomad.run(withIdentity(id, ip, namespace));
    await published(serve, ID, ip);
    const file = join(node.dataDir, "alloc", ID, "main/secrets/nomad_token");
    return { id: ID, ip, identity: await until(async () => (await node.machine.run(["cat", file])).trim()) };
  }
  return { nomad, node, redis, serve, ownToken: own.secret, run };
}

/**
 * Gives both namespaces policies, and reports as the node's agent would that each one's allocation has denied the
 * other's. `secret` must have an address that its peer may be shown.
 */
export async function plantPolicies(
  { nomad, node, serve },
  own: { id: string; ip: string },
  secret: { id: string; ip: string },
) {
  const policies = [
    ["team-a", "closed", 'select: {}\ningress: [{ from: [{ namespace: "*" }], ports: [80] }]'],
    [
      "hush",
      "hush-policy",
      "select: { job: hush-caller }\ningress: [{ from: [{ namespace: team-a }], ports: [80] }]\negress: []",
    ],
    ["hush", "hush-invalid", "hush: 1"],
  ];
  for (const [Namespace, name, policy] of policies) {
    const Path = `allocwatch/policies/${name}`;
    await nomad.api.put(`/v1/var/${Path}?namespace=${Namespace}`, { Namespace, Path, Items: { policy } });
  }
  const denial = (receiver, sender) => ({
    subject: { allocation: receiver.id },
    direction: "ingress",
    mode: "enforce",
    peer: sender.ip,
    protocol: "tcp",
    port: 81,
    packets: 1,
    lastSeen: new Date().toISOString(),
  });
  await until(async () => {
    const body = JSON.stringify({ ...REPORT, denials: [denial(own, secret), denial(secret, own)] });
    const headers = { "content-type": "application/json" };
    await (await serve.asAgent.fetch(`/v1/node/${node.id}/enforcement`, { method: "PUT", headers, body })).text();
    await serve.asAgent.text(`/v1/node/${node.id}/rules`);
    const [listed, { denials }] = [await serve.api.get("/v1/policies"), await serve.api.get("/v1/policies/denials")];
    return listed.policies.length === policies.length && denials.length === 2;
  });
}
