import { join } from "node:path";
import { published } from "../../client/rig.ts";
import { job, mockTask, service, startNode, startNomad, startRedis, startServe, until } from "../../lab/index.ts";
import { nomadToken } from "../../security/cluster.ts";

export const SERVICE_TOKEN = "the-service-s-own-token";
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
  const [nomad, redis] = await Promise.all([
    startNomad(lab, { acl: true, config: `acl { token_min_expiration_ttl = "1s" }` }),
    startRedis(lab),
  ]);
  for (const name of ["team-a", "team-b", "hush"]) await nomad.createNamespace(name);
  // Beyond the shipped policy, it needs the policies' Variables.
  const own = await nomadToken(
    nomad,
    `namespace "*" {
       capabilities = ["read-job"]
       variables {
         path "allocwatch/policies/*" { capabilities = ["list", "read"] }
       }
     }
     node { policy = "read" }`,
  );
  const [node, serve] = await Promise.all([
    startNode(nomad),
    startServe(lab, {
      env: { ...nomad.env, ...redis.env, NOMAD_TOKEN: own.secret, ALLOCWATCH_TOKEN: SERVICE_TOKEN },
      args: ["--accept-nomad-tokens", "--meta", "role", "--log-level", "debug"],
    }),
  ]);

  async function run(id, ip, namespace) {
    const [{ ID }] = await nomad.run(withIdentity(id, ip, namespace));
    await published(serve, ID, ip);
    const file = join(node.dataDir, "alloc", ID, "main/secrets/nomad_token");
    return { id: ID, identity: await until(async () => (await node.machine.run(["cat", file])).trim()) };
  }
  return { nomad, node, redis, serve, ownToken: own.secret, run };
}
