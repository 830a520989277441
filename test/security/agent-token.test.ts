import { afterAll, beforeAll, expect, test } from "vitest";
import { ALLOCWATCH, describeWith, eventually, openLab, startAgent, startNomad, startServe } from "../lab/index.ts";
import { REPORT } from "../policy/samples.ts";
import { authority } from "./pki.ts";

// test/api/access/nomad.test.ts tries every route with each kind of Nomad token.

const describe = await describeWith("nomad", "openssl");
const READERS = { ALLOCWATCH_TOKEN: "readers" };
const AGENTS = { ALLOCWATCH_AGENT_TOKEN: "agents" };

describe("the agents' token", () => {
  let lab, nomad, serve, tokenFile;
  beforeAll(async () => {
    lab = await openLab();
    nomad = await startNomad(lab);
    tokenFile = lab.host.write("agent-token", "agents\n");
    serve = await startServe(lab, {
      env: { ...nomad.env, ...READERS },
      args: ["--policies", "--agent-token-file", tokenFile],
    });
  });
  afterAll(() => lab?.close());

  async function statusOf(url, token, init = {}) {
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    return (await fetch(url, { ...init, headers })).status;
  }
  const report = (token, { url } = serve) =>
    statusOf(`${url}/v1/node/n1/enforcement`, token, { method: "PUT", body: JSON.stringify(REPORT) });

  async function command(args, env) {
    const process = await lab.host.start([...ALLOCWATCH, ...args], { env: { ...nomad.env, ...env } });
    await process.exited;
    return process;
  }

  test("alone may report for a node, and may read nothing else", async () => {
    const tokens = ["agents", "readers", "wrong", undefined];
    expect(await Promise.all(tokens.map((token) => report(token)))).toEqual([200, 403, 403, 401]);
    const reads = tokens.map((token) => statusOf(`${serve.url}/v1/allocations`, token));
    expect(await Promise.all(reads)).toEqual([403, 200, 401, 401]);
  });

  test("is needed by --policies wherever readers are checked, and must not be theirs", async () => {
    const ca = await authority(lab);
    const { cert, key, ca: root } = await ca.issue("IP:127.0.0.1");
    const missing = "--policies needs a token for the agents";
    for (const [args, env, message] of [
      [[], READERS, missing],
      [["--accept-nomad-tokens"], {}, missing],
      [["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", root], {}, missing],
      [[], { ...READERS, ALLOCWATCH_AGENT_TOKEN: "readers" }, "the agents' token is the same as ALLOCWATCH_TOKEN"],
    ]) {
      const { log } = await command(["serve", "--policies", "--listen", "127.0.0.1:0", ...args], env);
      expect(log).toContain(message);
      expect(log).toContain("set ALLOCWATCH_AGENT_TOKEN");
    }
  });

  test("guards the agents' routes of a service that is otherwise open", async () => {
    const open = await startServe(lab, { env: { ...nomad.env, ...AGENTS }, args: ["--policies"] });
    const answers = [report("agents", open), report(undefined, open), statusOf(`${open.url}/v1/allocations`)];
    expect(await Promise.all(answers)).toEqual([200, 401, 200]);
    await open.process.stop();
  });

  test("is what an agent requires, in place of ALLOCWATCH_TOKEN", async () => {
    const machine = await lab.machine();
    const agent = await startAgent({ machine, dataDir: machine.directory }, { env: { ...READERS, ...AGENTS } });
    const answers = ["agents", "readers"].map((token) => statusOf(`${agent.url}/v1/client/allocations/net`, token));
    expect(await Promise.all(answers)).toEqual([200, 401]);
    await agent.process.stop();
  });

  test("is checked by doctor, which needs no other token on a node", async () => {
    const doctor = async (env) => {
      const args = ["doctor", "--json", "--nomad-data-dir", lab.directory];
      const { findings } = JSON.parse((await command(args, { ...serve.env, ...env })).stdout);
      return Object.fromEntries(findings.map(({ check, result }) => [check, result]));
    };
    expect(await doctor(AGENTS)).toMatchObject({ "agent token": "ok", service: "skip" });
    expect(await doctor({ ...READERS, ALLOCWATCH_AGENT_TOKEN: "old" })).toMatchObject({
      "agent token": "fail",
      service: "ok",
    });
  });

  test("opens nothing to readers when its file is rewritten with their token", async () => {
    lab.host.write("agent-token", "readers\n");
    await eventually(async () => expect(await report("agents")).toBe(403));
    expect([await report("readers"), await statusOf(`${serve.url}/v1/allocations`, "readers")]).toEqual([403, 200]);
  });
});
