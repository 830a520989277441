import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Lab } from "../lab/lab.ts";
import { type RedisServer, startRedis } from "../lab/redis.ts";
import { until } from "../lab/until.ts";
import { authority, text } from "./pki.ts";

// Redis as people run it. Each function gives the variables that lead `serve` to it.

export const PASSWORD = "redis+pass/word=";
export const SENTINEL_PASSWORD = "sentinel+pass/word=";

/** The user that the manual tells operators to make, and no other. */
export function documentedUser() {
  const manual = readFileSync(new URL("../../docs/operating.md", import.meta.url), "utf8");
  const [, rules = ""] = /^ACL SETUSER (.+)$/m.exec(manual) ?? [];
  return `user default off\nuser ${rules.replace("PASSWORD", PASSWORD)}`;
}

async function mutualTls(lab: Lab, names = ["IP:127.0.0.1", "DNS:localhost"]) {
  const { ca, cert, key } = await (await authority(lab)).issue(...names);
  const files = `tls-ca-cert-file ${ca}\ntls-cert-file ${cert}\ntls-key-file ${key}\ntls-replication yes`;
  return {
    env: { ALLOCWATCH_REDIS_CA_CERT: ca, ALLOCWATCH_REDIS_CLIENT_CERT: cert, ALLOCWATCH_REDIS_CLIENT_KEY: key },
    /** Starts a Redis that speaks only TLS. */
    async start(config: string, args: string[] = []): Promise<RedisServer> {
      const port = await lab.freePort();
      const redis = await startRedis(lab, { config: `port 0\ntls-port ${port}\n${files}\n${config}`, args });
      const tls = { ca: text(ca), cert: text(cert), key: text(key), checkServerIdentity: () => undefined };
      return { ...redis, port, connect: (options) => redis.connect({ port, tls, ...options }) };
    },
  };
}

export async function withAclUser(lab: Lab) {
  const { port } = await startRedis(lab, { config: documentedUser() });
  return { REDIS_URL: `redis://allocwatch:${PASSWORD}@127.0.0.1:${port}/2` };
}

export async function withClientCertificates(lab: Lab) {
  const tls = await mutualTls(lab);
  const { port } = await tls.start(`requirepass ${PASSWORD}`);
  return { ...tls.env, REDIS_URL: `rediss://:${PASSWORD}@localhost:${port}` };
}

export async function onUnixSocket(lab: Lab) {
  const path = join(lab.directory, `${lab.uniqueName("redis")}.sock`);
  await startRedis(lab, { config: `unixsocket ${path}\nrequirepass ${PASSWORD}` });
  return { REDIS_URL: `unix://:${PASSWORD}@${path}?db=1` };
}

/** The first of the two Sentinels in the URL is down. */
export async function behindSentinel(lab: Lab, names?: string[]) {
  const tls = await mutualTls(lab, names);
  const primary = await tls.start(`requirepass ${PASSWORD}`);
  const { port } = await tls.start(
    `requirepass ${SENTINEL_PASSWORD}
     sentinel monitor main 127.0.0.1 ${primary.port} 1
     sentinel auth-pass main ${PASSWORD}`,
    ["--sentinel"],
  );
  const hosts = `127.0.0.1:${await lab.freePort()},127.0.0.1:${port}`;
  return {
    ...tls.env,
    REDIS_URL: `rediss+sentinel://:${PASSWORD}@${hosts}/main?sentinelPassword=${SENTINEL_PASSWORD}`,
  };
}

/** Two primaries. The URL names only the one that has none of our keys. */
export async function inCluster(lab: Lab, names?: string[]) {
  const tls = await mutualTls(lab, names);
  const startNode = async () => {
    const busPort = await lab.freePort();
    const admin = `user admin on >${PASSWORD} ~* +@all`;
    const node = await tls.start(
      `cluster-enabled yes\ntls-cluster yes\ncluster-port ${busPort}\n${documentedUser()}\n${admin}`,
    );
    return { port: node.port, busPort, admin: node.connect({ username: "admin", password: PASSWORD }) };
  };
  const [entry, holder] = await Promise.all([startNode(), startNode()]);
  await entry.admin.call("CLUSTER", "ADDSLOTS", 0);
  await holder.admin.call("CLUSTER", "ADDSLOTSRANGE", 1, 16_383);
  await entry.admin.call("CLUSTER", "MEET", "127.0.0.1", holder.port, holder.busPort);
  for (const { admin } of [entry, holder]) {
    await until(async () => (await admin.cluster("INFO")).includes("cluster_state:ok"), "the cluster to form");
  }
  return { ...tls.env, REDIS_URL: `rediss+cluster://allocwatch:${PASSWORD}@127.0.0.1:${entry.port}` };
}
