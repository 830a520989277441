import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type Consul, startConsul } from "../lab/consul.ts";
import type { Lab } from "../lab/lab.ts";
import type { Machine } from "../lab/machine.ts";
import { type Nomad, startNomad } from "../lab/nomad.ts";
import { until } from "../lab/until.ts";
import { authority } from "./pki.ts";

/**
 * Nomad and Consul with ACLs and mutual TLS. As in most real clusters, the certificates hold no address, and the CA
 * that everyone is given is an intermediate one.
 */
export async function startSecured(lab: Lab) {
  const ca = await authority(lab, await authority(lab));
  const [nomad, consul] = await Promise.all([securedNomad(lab, ca), securedConsul(lab, ca)]);
  const client = await ca.issue("DNS:allocwatch");
  const tls = (product: string, name: string) => ({
    [`${product}_CACERT`]: client.ca,
    [`${product}_CLIENT_CERT`]: client.cert,
    [`${product}_CLIENT_KEY`]: client.key,
    [`${product}_TLS_SERVER_NAME`]: name,
  });
  const env = {
    NOMAD_ADDR: nomad.api.url,
    CONSUL_HTTP_ADDR: `https://${consul.httpsAddress}`,
    ...tls("NOMAD", "server.global.nomad"),
    ...tls("CONSUL", "server.dc1.consul"),
  };
  return { nomad, consul, env };
}

type Authority = Awaited<ReturnType<typeof authority>>;

async function securedNomad(lab: Lab, ca: Authority) {
  const servername = "server.global.nomad";
  const tls = { ...(await ca.issue(`DNS:${servername}`)), servername, allowPartialTrustChain: true };
  return startNomad(lab, { acl: true, tls });
}

async function securedConsul(lab: Lab, ca: Authority) {
  const { cert, key } = await ca.issue("DNS:server.dc1.consul");
  const [token, port, socket] = [randomUUID(), await lab.freePort(), join(lab.directory, "consul.sock")];
  const acl = (tokens: string) => `acl { enabled = true, default_policy = "deny", tokens { ${tokens} } }`;
  // The machine is not made yet. With root it has a network of its own.
  const address = lab.isolated ? "0.0.0.0" : "127.0.0.1";
  const consul = await startConsul(lab, {
    token,
    config: `${acl(`master = "${token}", agent = "${token}"`)}
      addresses { http = "${address} unix://${socket}" }
      ports { https = ${port} }
      verify_incoming_https = true
      ca_file = "${ca.cert}"
      cert_file = "${cert}"
      key_file = "${key}"`,
  });
  await until(() => consul.api.get("/v1/acl/policies"), "Consul's ACLs");
  return {
    ...consul,
    socket,
    httpsAddress: `${consul.machine.address}:${port}`,
    startClient: (machine: Machine) => consul.startClient(machine, acl(`agent = "${token}"`)),
  };
}

function shippedPolicy(product: "nomad" | "consul") {
  return readFileSync(new URL(`../../deploy/policies/${product}.hcl`, import.meta.url), "utf8");
}

export async function nomadToken(nomad: Nomad, Rules = shippedPolicy("nomad")) {
  const Name = nomad.lab.uniqueName("policy");
  await nomad.api.put(`/v1/acl/policy/${Name}`, { Name, Rules });
  const { SecretID, AccessorID } = await nomad.api.put("/v1/acl/token", { Type: "client", Policies: [Name] });
  return { secret: SecretID as string, revoke: () => nomad.api.delete(`/v1/acl/token/${AccessorID}`) };
}

export async function consulToken({ api, machine }: Consul, Rules = shippedPolicy("consul")) {
  const { ID } = await api.put("/v1/acl/policy", { Name: machine.lab.uniqueName("policy"), Rules });
  const { SecretID, AccessorID } = await api.put("/v1/acl/token", { Policies: [{ ID }] });
  return { secret: SecretID as string, revoke: () => api.delete(`/v1/acl/token/${AccessorID}`) };
}
